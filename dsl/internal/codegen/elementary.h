// Elementary functions in f32 that vectorise, and that are right at NaN, infinity, zero and
// subnormals. They fuse no product with a sum, so they give the same bits on every target.
#pragma once

#include "dsl/internal/ir/expressions.h"

namespace halyard::internal {

Expr exp_f32(const Expr& x);
Expr expm1_f32(const Expr& x);
Expr log_f32(const Expr& x);

}  // namespace halyard::internal
