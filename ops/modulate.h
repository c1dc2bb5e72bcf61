#pragma once

#include "dsl/op.h"

namespace halyard {

inline Expr modulate(const Expr& x, const Expr& scale, const Expr& shift) {
  return x * (1 + scale) + shift;
}

}  // namespace halyard
