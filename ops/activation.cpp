#include "ops/activation.h"

#include <numbers>

#include "dsl/math.h"
#include "dsl/registry.h"

namespace halyard {

Expr relu(const Expr& x) { return with_derivative(select(x < 0, 0, x), x, select(0 < x, 1, 0)); }

Expr silu(const Expr& x) { return x * sigmoid(x); }

Expr gelu(const Expr& x) { return x * normal_cdf(x); }

Expr gelu_tanh(const Expr& x) {
  // (1 + tanh(u)) / 2 is sigmoid(2u).
  const float slope = 2 * std::sqrt(2 / std::numbers::pi_v<float>);
  return x * sigmoid(x * multiply_add(x * x, 0.044715f * slope, slope));
}

Activation::Activation(Op& op)
    : choice_(op.choice("activation", {"none", "relu", "gelu", "gelu_tanh", "silu"},
                        "applied after the bias")) {}

Expr Activation::operator()(const Expr& x) const {
  // With no activation, nothing is below the floor.
  const Expr floor = select(choice_.is("relu"), 0.0f, x.type().min());
  return branch(
      choice_.is("none") || choice_.is("relu"), select(x < floor, floor, x),
      branch(choice_.is("gelu"), gelu(x), branch(choice_.is("silu"), silu(x), gelu_tanh(x))));
}

namespace activations {
namespace {

void pointwise(Op& op, const std::function<Expr(const Expr&)>& f) {
  auto x = op.input("x", "[..., N]");
  auto y = op.output("y", "[..., N]", {.in_place = x});
  auto [row, col] = op.loops("row", "col");

  y(row, col) = f(x(row, col));
}

// Nair and Hinton, ICML 2010. https://pytorch.org/docs/stable/generated/torch.nn.ReLU.html
void relu(Op& op) {
  op.describe("y = max(x, 0).");
  pointwise(op, halyard::relu);
}

// Elfwing, Uchibe and Doya, arXiv:1702.03118.
// https://pytorch.org/docs/stable/generated/torch.nn.SiLU.html
void silu(Op& op) {
  op.describe("y = x * sigmoid(x).");
  pointwise(op, halyard::silu);
}

// Hendrycks and Gimpel, arXiv:1606.08415.
// https://pytorch.org/docs/stable/generated/torch.nn.GELU.html
void gelu(Op& op) {
  op.describe("y = x * Phi(x), where Phi is the normal distribution function.");
  auto approximate = op.choice("approximate", {"none", "tanh"});
  pointwise(op, [&](const Expr& x) {
    return branch(approximate.is("tanh"), gelu_tanh(x), halyard::gelu(x));
  });
}

// SwiGLU: Shazeer, arXiv:2002.05202. LlamaMLP in Transformers'
// https://github.com/huggingface/transformers/blob/main/src/transformers/models/llama/modeling_llama.py
void silu_mul(Op& op) {
  op.describe("y = silu(gate) * up.");
  auto gate = op.input("gate", "[..., N]"), up = op.input("up", "[..., N]");
  auto y = op.output("y", "[..., N]", {.in_place = gate});
  auto [row, col] = op.loops("row", "col");

  y(row, col) = halyard::silu(gate(row, col)) * up(row, col);
}

HALYARD_OPERATOR(relu);
HALYARD_OPERATOR(silu);
HALYARD_OPERATOR(gelu);
HALYARD_OPERATOR(silu_mul);

}  // namespace
}  // namespace activations
}  // namespace halyard
