// Prints the statements that threads run as OpenCL C, through Halide's code generator.
#pragma once

#include "dsl/internal/gpu/entry.h"

namespace halyard::internal::gpu {

// The second source is for devices without f64. It is empty if they need none, or can have none.
std::array<std::string, 2> print_opencl(const std::vector<Entry>& entries);

}  // namespace halyard::internal::gpu
