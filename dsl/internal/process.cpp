#include "dsl/internal/process.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "dsl/internal/text.h"

namespace halyard::internal {

void run_forked(const std::function<void()>& function, const Path& directory) {
  const Path log = directory / "log";
  const pid_t child = fork();
  if (child < 0) fail("cannot start a process: {}", std::strerror(errno));
  if (child == 0) {
    const int fd = open(log.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0666);
    if (fd < 0 || dup2(fd, STDOUT_FILENO) < 0 || dup2(fd, STDERR_FILENO) < 0) _exit(1);
    try {
      function();
      _exit(0);
    } catch (const std::exception& e) {
      dprintf(fd, "%s", e.what());
    } catch (...) {
      dprintf(fd, "an exception of an unknown type");
    }
    _exit(1);
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) fail("cannot wait for a process: {}", std::strerror(errno));
  }
  if (WIFEXITED(status) && WEXITSTATUS(status) == 0) return;
  const std::string ending =
      WIFSIGNALED(status) ? fmt::format(" ({})", strsignal(WTERMSIG(status))) : "";
  fail("{}{}", read_file(log).substr(0, 4000), ending);
}

void run_program(const std::vector<std::string>& command, const Path& directory) {
  std::vector<char*> argv;
  argv.reserve(command.size() + 1);
  for (const std::string& word : command) argv.push_back(const_cast<char*>(word.c_str()));
  argv.push_back(nullptr);
  within(command[0], [&] {
    run_forked(
        [&] {
          if (chdir(directory.c_str()) == 0) execvp(argv[0], argv.data());
          fail("cannot run it: {}", std::strerror(errno));
        },
        directory);
  });
}

}  // namespace halyard::internal
