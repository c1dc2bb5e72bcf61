// Child processes. Each throws an Error with what the child printed, unless it succeeds.
#pragma once

#include "dsl/internal/files.h"

namespace halyard::internal {

// No shell sees the arguments. The child runs in `directory`, and may leave a log there.
void run_program(const std::vector<std::string>& command, const Path& directory);

// Runs a function in a copy of this process, so that neither its state nor its crash reaches us.
void run_forked(const std::function<void()>& function, const Path& directory);

}  // namespace halyard::internal
