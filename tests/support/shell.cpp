#include "tests/support/shell.h"

#include <fmt/core.h>
#include <sys/wait.h>

#include <array>
#include <fstream>
#include <sstream>

namespace halyard::test {

std::string shell_word(const std::string& text) {
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? "'\\''" : std::string(1, c);
  return word + "'";
}

bool has_program(const std::string& name) {
  return Scratch().run("command -v " + name).status == 0;
}

Scratch::Scratch() {
  std::string name = HALYARD_TEST_DIRECTORY "/scratch-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot make " + name);
  path = name;
}

Scratch::~Scratch() {
  std::error_code ignored;
  remove_all(path, ignored);
}

Outcome Scratch::run(const std::string& command) const {
  const std::string script = fmt::format("exec 2>&1; halyard={}; source={}; cd {} && {{ {}\n}}",
                                         shell_word(HALYARD_PROGRAM), shell_word(HALYARD_SOURCE),
                                         shell_word(path), command);
  FILE* pipe = popen(script.c_str(), "r");  // NOLINT(bugprone-command-processor)
  if (pipe == nullptr) throw std::runtime_error("cannot run " + command);
  Outcome outcome{};
  std::array<char, 4096> block{};
  while (const size_t n = fread(block.data(), 1, block.size(), pipe))
    outcome.output.append(block.data(), n);
  const int status = pclose(pipe);
  outcome.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  return outcome;
}

void Scratch::write(const std::string& name, const std::string& content) const {
  std::ofstream(path / name, std::ios::binary) << content;
}

std::string Scratch::read(const std::string& name) const {
  std::ostringstream content;
  content << std::ifstream(path / name, std::ios::binary).rdbuf();
  return content.str();
}

}  // namespace halyard::test
