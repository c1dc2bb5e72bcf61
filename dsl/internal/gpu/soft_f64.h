// Arithmetic in f64 for OpenCL devices that have none. A value is the ulong that has its bits.
#pragma once

#include "dsl/internal/gpu/entry.h"

namespace halyard::internal::gpu {

// The functions that this needs, in OpenCL C. All round as IEEE 754 says, but for pow(x, y), whose
// error is a few ulps times 1 + |y ln x|.
extern const std::string_view kSoftF64;

Halide::Type soft_type(Halide::Type type);

// Undefined if the statement does something in f64 for which kSoftF64 has no function.
ir::Stmt with_soft_f64(const ir::Stmt& s);

}  // namespace halyard::internal::gpu
