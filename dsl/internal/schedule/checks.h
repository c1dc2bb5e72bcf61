// The faults of a schedule that no single directive can see, since a later one might mend them.
#pragma once

#include "dsl/internal/ir/nest.h"

namespace halyard::internal {

// Each throws if the nest could give a wrong result.
void check_nest(const Nest& nest);
void check_in_place(const Nest& nest);
void check_tensorized(const Nest& nest, const Stage& stage);
void check_quantized(const Nest& nest, const Stage& stage);

}  // namespace halyard::internal
