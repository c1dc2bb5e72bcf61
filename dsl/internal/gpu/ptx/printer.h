// Prints the statements that threads run as a PTX module. Halide's code generator has no way to the
// tensor cores, and takes floating point less strictly than we do.
#pragma once

#include "dsl/internal/gpu/entry.h"

namespace halyard::internal::gpu::ptx {

// The module for sm_80 and later, and the one for sm_75. The second is empty if the first runs
// there too.
std::array<std::string, 2> print_modules(const std::vector<Entry>& entries);

}  // namespace halyard::internal::gpu::ptx
