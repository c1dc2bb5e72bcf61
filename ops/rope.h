// The rotation of RoPE, for use in other operators.
#pragma once

#include "dsl/op.h"

namespace halyard {

// Turns the pair (x[rows, i], x[rows, j]) by the angle whose cosine and sine are c and s, and
// stores it at the same place in y. Both elements are loaded before either is stored.
void rotate(const Tensor& y, const Tensor& x, const Index& rows, const Expr& i, const Expr& j,
            const Expr& c, const Expr& s);

}  // namespace halyard
