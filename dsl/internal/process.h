// Child processes. Each throws a ChildError with what the child printed, unless it succeeds. None
// outlives the thread that waits for it.
#pragma once

#include "dsl/error.h"
#include "dsl/internal/files.h"

namespace halyard::internal {

class ChildError : public Error {
 public:
  enum class Ending : uint8_t { failed, crashed, timed_out };
  ChildError(Ending ending, const std::string& message) : Error(message), ending(ending) {}

  Ending ending;
};

// No shell sees the arguments. The child runs in `directory`.
void run_program(const std::vector<std::string>& command, const Path& directory);

// Runs a function in a copy of this process, so that neither its state nor its crash reaches us.
// It is ended after so many seconds, unless that is 0.
void run_forked(const std::function<void()>& function, double seconds = 0);

// On so many threads, or with 0 on one for each CPU. Stops at the first failure, and throws it.
void run_jobs(const std::vector<std::function<void()>>& jobs, int threads);

}  // namespace halyard::internal
