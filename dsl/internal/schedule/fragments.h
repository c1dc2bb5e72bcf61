#pragma once

#include "dsl/internal/ir/nest.h"

namespace halyard::internal {

// What tensorize() does on a GPU.
void use_tensor_cores(Nest& nest, const Place& loop);

// Throws if later directives have disturbed the loops of a stage in fragments.
void check_fragment_loops(const Nest& nest, const Stage& stage);

}  // namespace halyard::internal
