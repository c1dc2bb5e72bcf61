// The algorithm of `linear`, for operators whose x or weight is stored in another way.
#pragma once

#include "ops/activation.h"

namespace halyard {

// For an x of [..., K] and a weight of [N, K]. It declares bias, y and residual, and the stage
// `sum`. If there is a `finish`, each sum goes through that before the bias is added.
void apply_linear(
    Op& op, const Activation& activation, const Tensor& x, const Tensor& weight,
    const std::function<Expr(const Expr& sum, const Expr& row, const Expr& col)>& finish = {});

}  // namespace halyard
