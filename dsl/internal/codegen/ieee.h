// Halide's comparisons and functions assume finite, normal numbers in many places, even with
// strict_float. This gives them IEEE 754's meaning before any back end sees them.
#pragma once

#include "dsl/internal/ir/nest.h"

namespace halyard::internal {

// In an `index`, min, max and conversions stay Halide's, whose bounds it knows. A NaN that is
// clamped there ends up in range.
Expr to_ieee(const Expr& e, Backend backend, bool index = false);
Nest to_ieee(Nest nest);

}  // namespace halyard::internal
