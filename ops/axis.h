// For operators that work along any one axis, and see their tensors as [..., A, I].
#pragma once

#include "dsl/op.h"

namespace halyard {

// Declares their two paths, which differ in the axis that vectors lie along: A in `last`, and I in
// `inner`.
inline void axis_paths(Op& op) { op.path({{"last", op.dim("I") == 1}, {"inner"}}); }

}  // namespace halyard
