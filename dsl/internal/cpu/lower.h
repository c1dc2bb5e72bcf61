#pragma once

#include "dsl/internal/schedule/log.h"

namespace halyard::internal {

// A schedule that has been checked, as a module with the functions `name` and `name_argv`.
Halide::Module lower(const Log& log, const std::string& name);

}  // namespace halyard::internal
