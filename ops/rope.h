// The rotation of RoPE, for use in other operators.
#pragma once

#include "dsl/op.h"

namespace halyard {

// The pair (u, v), turned by the angle whose cosine and sine are c and s. Store it with
// `y(rows, scatter(i, j)) = rotate(...)`, which loads both elements before it stores either.
Expr rotate(const Expr& u, const Expr& v, const Expr& c, const Expr& s);

}  // namespace halyard
