// Two tensors that broadcast to each other, by the rules of
// https://pytorch.org/docs/stable/notes/broadcasting.html
#include "dsl/op.h"
#include "dsl/registry.h"

namespace halyard {
namespace {

void binary(Op& op, const std::function<Expr(const Expr&, const Expr&)>& f) {
  auto a = op.input("a", "[..., N]", {.broadcast = true});
  auto b = op.input("b", "[..., N]", {.broadcast = true});
  auto y = op.output("y", "[..., N]", {.in_place = a});
  auto [row, col] = op.loops("row", "col");

  y(row, col) = f(a(row, col), b(row, col));
}

// https://pytorch.org/docs/stable/generated/torch.add.html
void add(Op& op) {
  op.describe(
      "y = a + b.\n"
      "They broadcast to each other, and y has at least one axis.");
  binary(op, std::plus());
}

// https://pytorch.org/docs/stable/generated/torch.mul.html
void mul(Op& op) {
  op.describe(
      "y = a * b.\n"
      "They broadcast to each other, and y has at least one axis.");
  binary(op, std::multiplies());
}

HALYARD_OPERATOR(add);
HALYARD_OPERATOR(mul);

}  // namespace
}  // namespace halyard
