// Halide's comparisons and functions assume finite, normal numbers in many places, even with
// strict_float. This gives them IEEE 754's meaning before any back end sees them.
#pragma once

#include "dsl/internal/ir/nest.h"

namespace halyard::internal {

// In an `index`, min, max and conversions stay Halide's, whose bounds it knows. A NaN that is
// clamped there ends up in range.
Expr to_ieee(const Expr& e, Backend backend, bool index = false);
Nest to_ieee(Nest nest);

// Whether it is one of the calls that to_ieee() makes of a GPU's own library, which the host lacks.
bool is_device_call(const Expr& e);

// For CUDA: a call of 2^x, to 22 bits and without subnormals.
inline const std::string kFastExp2 = "halyard_exp2";

}  // namespace halyard::internal
