// Products of matrices.
#include "ops/product.h"

#include "dsl/math.h"
#include "dsl/registry.h"
#include "ops/quantized.h"

namespace halyard {

void apply_linear(Op& op, const Activation& activation, const Tensor& x, const Tensor& weight,
                  const std::function<Expr(const Expr&, const Expr&, const Expr&)>& finish) {
  op.relax_order();
  auto bias = op.input("bias", "[N]", {.absent = 0});
  auto y = op.output("y", "[..., N]");
  auto residual = op.input("residual", "[..., N]", {.absent = 0, .after_params = true});
  auto [row, col] = op.loops("row", "col");
  auto k = op.reduce("k", "K");

  auto sum = op.stage("sum");
  sum(row, col) += product(x(row, k), weight(col, k));
  const Expr total = finish ? finish(sum(row, col), row, col) : sum(row, col);
  y(row, col) = activation(total + bias(col) + residual(row, col));
}

namespace {

// Rosenblatt, Psychological Review 1958.
// https://pytorch.org/docs/stable/generated/torch.nn.functional.linear.html
void linear(Op& op) {
  op.describe("y = activation(x @ weight.T + bias + residual).");
  const Activation activation(op);
  auto x = op.input("x", "[..., K]");
  auto weight = op.input("weight", "[N, K]",
                         {.type = op.type("Weight", {T, f16, bf16}, f32), .constant = true});
  apply_linear(op, activation, x, weight);
}

void linear_quantized(Op& op) {
  op.describe("linear, with weights in one of GGUF's formats.");
  const Encoding format = format_param(op);
  arithmetic_param(op);
  const Activation activation(op);
  auto x = op.input("x", "[..., K]");
  apply_linear(op, activation, x,
               op.input("weight", "[N, K]", {.constant = true, .encoding = format}));
}

// https://pytorch.org/docs/stable/generated/torch.matmul.html
void matmul(Op& op) {
  op.describe("y = a @ b.");
  op.relax_order();
  auto a = op.input("a", "[..., M, K]", {.broadcast_rows = true});
  auto b = op.input("b", "[..., K, N]", {.broadcast_rows = true});
  auto y = op.output("y", "[..., M, N]");
  auto [batch, row, col] = op.loops("batch", "row", "col");
  auto k = op.reduce("k", "K");

  auto sum = op.stage("sum");
  sum(batch, row, col) += product(a(batch, row, k), b(batch, k, col));
  y(batch, row, col) = sum(batch, row, col);
}

HALYARD_OPERATOR(linear);
HALYARD_OPERATOR(linear_quantized);
HALYARD_OPERATOR(matmul);

}  // namespace
}  // namespace halyard
