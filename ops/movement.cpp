// Operators that only move elements. Between tensors of one type, they keep every bit.
#include "dsl/registry.h"
#include "ops/axis.h"
#include "ops/quantized.h"

namespace halyard {
namespace {

void look_up_rows(Op& op, const TensorOptions& weight_options) {
  auto weight = op.input("weight", "[V, D]", weight_options),
       ids = op.indices("ids", "[...]", {.below = "V"});
  auto y = op.output("y", "[..., D]");
  auto [row, col] = op.loops("row", "col");

  y(row, col) = weight(ids(row), col);
}

// Bengio et al., JMLR 2003. https://pytorch.org/docs/stable/generated/torch.nn.Embedding.html
void embedding(Op& op) {
  op.describe("The rows of weight that ids name.");
  look_up_rows(op, {});
}

void embedding_quantized(Op& op) {
  op.describe(
      "embedding, with weights in one of GGUF's formats. The caller's y decides T, which is "
      "otherwise f32.");
  look_up_rows(op, {.encoding = format_param(op)});
}

// https://pytorch.org/docs/stable/generated/torch.cat.html
void concat(Op& op) {
  op.describe("a and then b, along the axis `dim`.");
  auto dim = op.param("dim", 0, "the axis to join");
  auto a = op.input("a", "[..., A, I]", {.along = dim}),
       b = op.input("b", "[..., B, I]", {.along = dim});
  auto y = op.output("y", "[..., A + B, I]", {.along = dim});
  auto [row, inner] = op.loops("row", "inner");
  auto in_a = op.loop("col", "A"), in_b = op.loop("col", "B");
  axis_paths(op);

  op.stage("first", y)(row, in_a, inner) = a(row, in_a, inner);
  op.stage("second", y)(row, op.dim("A") + in_b, inner) = b(row, in_b, inner);
}

// https://pytorch.org/docs/stable/generated/torch.Tensor.repeat.html
void repeat(Op& op) {
  op.describe("`times` copies of x, joined along the axis `dim`.");
  auto times = op.param("times", required, "how many copies");
  auto dim = op.param("dim", 0, "the axis to join");
  op.require(times >= 0, "times must not be negative");
  auto x = op.input("x", "[..., A, I]", {.along = dim});
  auto y = op.output("y", "[..., times * A, I]", {.along = dim});
  auto [row, col, inner] = op.loops("row", "col", "inner");
  auto time = op.loop("time", times);
  axis_paths(op);

  y(row, time * op.dim("A") + col, inner) = x(row, col, inner);
}

// https://pytorch.org/docs/stable/generated/torch.Tensor.copy_.html
void copy(Op& op) {
  op.describe("y = x, between any strides and any two types.");
  auto x = op.input("x", "[..., N]", {.innermost = Innermost::mostly_unit});
  auto y = op.output(
      "y", "[..., N]",
      {.type = op.type("Result", {T, f32, f16, bf16}), .innermost = Innermost::mostly_unit});
  auto [row, col] = op.loops("row", "col");

  y(row, col) = x(row, col);
}

HALYARD_OPERATOR(embedding);
HALYARD_OPERATOR(embedding_quantized);
HALYARD_OPERATOR(concat);
HALYARD_OPERATOR(repeat);
HALYARD_OPERATOR(copy);

}  // namespace
}  // namespace halyard
