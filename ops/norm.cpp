#include "ops/norm.h"

#include "dsl/math.h"
#include "dsl/registry.h"
#include "ops/axis.h"
#include "ops/modulate.h"

namespace halyard {

Tensor inverse_rms(Op op, const Tensor& x, const Index& rows, const Expr& n, const Expr& eps) {
  auto k = op.reduce("k", n);
  auto squares = op.stage("squares"), result = op.stage("inverse_rms");
  squares(rows) += x(rows, k) * x(rows, k);
  result(rows) = rsqrt(squares(rows) / n + eps);
  return result;
}

Expr standardize(Op op, const Tensor& x, const Index& rows, const Expr& col, const Expr& n,
                 const Expr& eps) {
  auto k = op.reduce("k", n);
  auto pivot = op.stage("pivot"), total = op.stage("total"), mean = op.stage("mean");
  auto squares = op.stage("squares"), inverse_std = op.stage("inverse_std");

  // Everything is measured from an element of the row, so a mean far from zero costs no digits. It
  // is the smallest of four, because an outlier would cost digits itself.
  const auto smaller = [](const Expr& a, const Expr& b) { return select(abs(a) < abs(b), a, b); };
  pivot(rows) =
      smaller(smaller(x(rows, 0), x(rows, n / 3)), smaller(x(rows, n / 2), x(rows, n - 1)));
  total(rows) += x(rows, k) - pivot(rows);
  mean(rows) = total(rows) / n;
  const auto centred = [&](const Expr& i) { return x(rows, i) - pivot(rows) - mean(rows); };
  squares(rows) += centred(k) * centred(k);
  inverse_std(rows) = rsqrt(squares(rows) / n + eps);
  return centred(col) * inverse_std(rows);
}

namespace {

Param epsilon(Op& op, double fallback) {
  auto eps = op.param("eps", fallback, "added under the square root");
  op.require(eps >= 0, "eps must not be negative");
  return eps;
}

Param weight_offset(Op& op) {
  return op.param("weight_offset", 0.0, "added to the weight; 1 for Gemma");
}

// Zhang and Sennrich, arXiv:1910.07467.
// https://pytorch.org/docs/stable/generated/torch.nn.RMSNorm.html
void rmsnorm(Op& op) {
  op.describe("y = x / sqrt(mean(x^2) + eps) * (weight + weight_offset), along the axis `dim`.");
  auto eps = epsilon(op, 1e-6);
  auto dim = op.param("dim", -1, "the axis to normalise");
  auto offset = weight_offset(op);
  auto x = op.input("x", "[..., N]", {.last_axis = dim}), weight = op.input("weight", "[N]");
  auto y = op.output("y", "[..., N]", {.in_place = x});
  auto [row, col] = op.loops("row", "col");

  auto scale = inverse_rms(op, x, {row}, op.dim("N"), eps);
  y(row, col) = x(row, col) * scale(row) * (weight(col) + offset);
}

// The residual connection before an RMSNorm (arXiv:1910.07467), as in Transformers'
// https://github.com/huggingface/transformers/blob/main/src/transformers/models/llama/modeling_llama.py
void add_rmsnorm(Op& op) {
  op.describe("sum = x + residual, rounded to T; y = rmsnorm(sum).");
  auto eps = epsilon(op, 1e-6);
  auto offset = weight_offset(op);
  auto x = op.input("x", "[..., N]"), residual = op.input("residual", "[..., N]");
  auto weight = op.input("weight", "[N]");
  auto y = op.output("y", "[..., N]", {.in_place = x});
  auto sum = op.output("sum", "[..., N]", {.in_place = residual});
  auto [row, col] = op.loops("row", "col");

  auto added = op.stage("added");
  added(row, col) = sum.rounded(x(row, col) + residual(row, col));
  auto scale = inverse_rms(op, added, {row}, op.dim("N"), eps);
  y(row, col) = added(row, col) * scale(row) * (weight(col) + offset);
  sum(row, col) = added(row, col);
}

// The gradients of RMSNorm (arXiv:1910.07467), as autograd gives them for
// https://pytorch.org/docs/stable/generated/torch.nn.functional.rms_norm.html
void rmsnorm_bwd(Op& op) {
  op.describe("The gradients of rmsnorm along the last axis, given dy.");
  auto eps = epsilon(op, 1e-6);
  auto dy = op.input("dy", "[..., N]"), x = op.input("x", "[..., N]");
  auto weight = op.input("weight", "[N]");
  auto dx = op.output("dx", "[..., N]"), dweight = op.output("dweight", "[N]");
  auto [row, col] = op.loops("row", "col");
  auto k = op.reduce("k", "N"), each_row = op.reduce("row", "rows");

  auto scale = inverse_rms(op, x, {row}, op.dim("N"), eps);
  const auto normalized = [&](const Expr& r, const Expr& c) { return x(r, c) * scale(r); };
  auto dot = op.stage("dot"), slope = op.stage("slope"), gradient = op.stage("gradient");
  dot(row) += dy(row, k) * weight(k) * x(row, k);
  slope(row) = dot(row) * scale(row) / op.dim("N");
  dx(row, col) = (dy(row, col) * weight(col) - normalized(row, col) * slope(row)) * scale(row);
  gradient(col) += dy(each_row, col) * normalized(each_row, col);
  dweight(col) = gradient(col);
}

// Ba, Kiros and Hinton, arXiv:1607.06450.
// https://pytorch.org/docs/stable/generated/torch.nn.LayerNorm.html
void layernorm(Op& op) {
  op.describe(
      "y = (x - mean) / sqrt(variance + eps) * weight + bias, along the last axis.\n"
      "It stays accurate when the mean is far from zero.");
  auto eps = epsilon(op, 1e-5);
  auto x = op.input("x", "[..., N]");
  auto weight = op.input("weight", "[N]", {.absent = 1}),
       bias = op.input("bias", "[N]", {.absent = 0});
  auto y = op.output("y", "[..., N]", {.in_place = x});
  auto [row, col] = op.loops("row", "col");

  y(row, col) = standardize(op, x, {row}, col, op.dim("N"), eps) * weight(col) + bias(col);
}

// Adaptive layer norm: Peebles and Xie, arXiv:2212.09748. Diffusers' AdaLayerNormZero,
// https://huggingface.co/docs/diffusers/api/normalization
void layernorm_modulate(Op& op) {
  op.describe("y = layernorm(x) * (1 + scale) + shift.");
  auto eps = epsilon(op, 1e-6);
  auto x = op.input("x", "[..., N]");
  auto scale = op.input("scale", "[..., N]", {.broadcast = true});
  auto shift = op.input("shift", "[..., N]", {.broadcast = true});
  auto y = op.output("y", "[..., N]", {.in_place = x});
  auto [row, col] = op.loops("row", "col");

  y(row, col) =
      modulate(standardize(op, x, {row}, col, op.dim("N"), eps), scale(row, col), shift(row, col));
}

// Ioffe and Szegedy, arXiv:1502.03167, for inference.
// https://pytorch.org/docs/stable/generated/torch.nn.functional.batch_norm.html
void batchnorm(Op& op) {
  op.describe("y = (x - mean) / sqrt(var + eps) * weight + bias, with channels on the axis `dim`.");
  auto eps = epsilon(op, 1e-5);
  auto dim = op.param("dim", 1, "the axis of the channels");
  auto x = op.input("x", "[..., C, I]", {.along = dim});
  auto weight = op.input("weight", "[C]"), bias = op.input("bias", "[C]");
  auto mean = op.input("mean", "[C]"), var = op.input("var", "[C]");
  auto y = op.output("y", "[..., C, I]", {.in_place = x});
  auto [row, col, inner] = op.loops("row", "col", "inner");
  axis_paths(op);

  auto scale = op.stage("scale");
  scale(col) = weight(col) * rsqrt(var(col) + eps);
  y(row, col, inner) = (x(row, col, inner) - mean(col)) * scale(col) + bias(col);
}

HALYARD_OPERATOR(rmsnorm);
HALYARD_OPERATOR(add_rmsnorm);
HALYARD_OPERATOR(rmsnorm_bwd);
HALYARD_OPERATOR(layernorm);
HALYARD_OPERATOR(layernorm_modulate);
HALYARD_OPERATOR(batchnorm);

}  // namespace
}  // namespace halyard
