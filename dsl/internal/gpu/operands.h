// What the shared tiles that tensor cores read are filled from.
#pragma once

#include "dsl/internal/gpu/layout.h"

namespace halyard::internal::gpu {

Expr unrounded(const Expr& e);

// An operand's value where that is not 0, and the conditions for it.
std::pair<Expr, Index> nonzero_part(const Stage& stage);

// Whether the value is a load that gives 0 when it is left out.
bool is_zero_unless_loaded(const Layout& layout, const Expr& value);

// Whether an operand is a copy of global memory, or of zeros beside it.
bool is_copy(const Layout& layout, const Stage& stage);

}  // namespace halyard::internal::gpu
