// Running programs, in directories of the tests' own.
#pragma once

#include <filesystem>
#include <string>

namespace halyard::test {

struct Outcome {
  int status;          // 128 or more for a signal
  std::string output;  // both streams
};

std::string shell_word(const std::string& text);
bool has_program(const std::string& name);

class Scratch {
 public:
  Scratch();
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  // In this directory. $halyard is the program, and $source the root of the tree.
  Outcome run(const std::string& command) const;
  void write(const std::string& name, const std::string& content) const;
  std::string read(const std::string& name) const;
  bool has(const std::string& name) const { return exists(path / name); }

  std::filesystem::path path;
};

}  // namespace halyard::test
