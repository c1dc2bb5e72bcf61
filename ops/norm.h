// The parts of the norms, for use in other operators. Each works along the last axis of x, whose
// extent is n. `rows` are the loops over its other axes.
#pragma once

#include "dsl/op.h"

namespace halyard {

// 1 / sqrt(mean(x²) + eps), indexed by `rows`. Its stages are `squares` and `inverse_rms`.
Tensor inverse_rms(Op op, const Tensor& x, const Index& rows, const Expr& n, const Expr& eps);

// (x - mean) / sqrt(variance + eps) at (rows, col). Its stages are `pivot`, `total`, `mean`,
// `squares` and `inverse_std`.
Expr standardize(Op op, const Tensor& x, const Index& rows, const Expr& col, const Expr& n,
                 const Expr& eps);

}  // namespace halyard
