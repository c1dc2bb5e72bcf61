// Prints the statements that threads run as OpenCL C, through Halide's code generator.
#pragma once

#include "dsl/internal/gpu/entry.h"

namespace halyard::internal::gpu {

std::string print_opencl(const std::vector<Entry>& entries);

}  // namespace halyard::internal::gpu
