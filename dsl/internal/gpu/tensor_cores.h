// The loops that tensorize() has handed to the tensor cores.
#pragma once

#include "dsl/internal/gpu/accumulators.h"
#include "dsl/internal/gpu/values.h"

namespace halyard::internal::gpu {

// Adds the terms of the stage's last reduction loop to a warp's tile of sums.
void multiply_on_tensor_cores(Code& code, const Layout& layout, Values& values, const Stage& stage,
                              const Accumulators& sums, const Cursor& at);

}  // namespace halyard::internal::gpu
