// Child processes, and living in a process that may be somebody else's. Each function that runs a
// child throws a ChildError with what the child printed, unless it succeeds.
#pragma once

#include <functional>
#include <map>

#include "base/files.h"
#include "dsl/error.h"

namespace halyard::internal {

class ChildError : public Error {
 public:
  enum class Ending : uint8_t { failed, crashed, timed_out };
  ChildError(Ending ending, const std::string& message) : Error(message), ending(ending) {}

  Ending ending;
};

// Says that this process is one of Halyard's programs, so that we know all of its threads and
// handlers. Any other process is a host, such as Python, which must never be forked.
void own_process();
bool owns_process();

// While one of these lives, a host's call of fork() waits. So the child inherits no lock that a
// thread of its parent held: none of ours, of Halide's or of LLVM's.
class ForkGuard {
 public:
  ForkGuard();
  ~ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;

 private:
  bool holds_;
};

// While one of these lives, the thread's guards do not count. It is for calling the host's code,
// which may wait for a lock that a thread holds as it forks.
class ForkGuardPause {
 public:
  ForkGuardPause();
  ~ForkGuardPause();
  ForkGuardPause(const ForkGuardPause&) = delete;
  ForkGuardPause& operator=(const ForkGuardPause&) = delete;

 private:
  int guards_;
};

// No shell interprets the arguments. The child runs in `directory`. This is safe in a host,
// whatever that does with SIGCHLD.
void run_program(const std::vector<std::string>& command, const Path& directory,
                 const std::map<std::string, std::string>& more_environment = {});

// Only for a process that we own. Runs a function in a copy of it, so that neither its state nor
// its crash reaches us. The copy ends with this thread, or after so many seconds unless that is 0.
void run_forked(const std::function<void()>& function, double seconds = 0);

// On so many threads, or with 0 on one for each CPU. Stops at the first failure, and throws it.
void run_jobs(const std::vector<std::function<void()>>& jobs, int threads);

}  // namespace halyard::internal
