// The derivatives of expressions.
#pragma once

#include "dsl/internal/ir/expressions.h"

namespace halyard::internal {

// While one of these lives, with_derivative() leaves marks in this thread's expressions.
class MarkDerivatives {
 public:
  MarkDerivatives() : marking_(is_on, true) {}

  static thread_local bool is_on;

 private:
  ir::ScopedValue<bool> marking_;
};
Expr mark_derivative(const Expr& value, const Expr& x, const Expr& derivative);
Expr without_marks(const Expr& e);

// By one of its nodes, such as a read, and all that equal it. The result is undefined where that is
// 0 everywhere. It takes only the side of a select() that is chosen, so the other may be NaN.
Expr derivative(const Expr& e, const Expr& by);

// a + b and a * b, where undefined stands for 0.
Expr plus(const Expr& a, const Expr& b);
Expr times(const Expr& a, const Expr& b);

}  // namespace halyard::internal
