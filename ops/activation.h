// Activations, for any operator to end with.
#pragma once

#include "dsl/op.h"

namespace halyard {

Expr relu(const Expr& x);
Expr silu(const Expr& x);
Expr gelu(const Expr& x);
Expr gelu_tanh(const Expr& x);

// Declares the parameter `activation`, which is none or one of the above, and applies it.
class Activation {
 public:
  explicit Activation(Op& op);
  Expr operator()(const Expr& x) const;

 private:
  Param choice_;
};

}  // namespace halyard
