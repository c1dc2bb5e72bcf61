// The conditioning of diffusion transformers: Peebles and Xie, arXiv:2212.09748. In PyTorch,
// https://pytorch.org/docs/stable/generated/torch.addcmul.html does each.
#include "ops/modulate.h"

#include "dsl/registry.h"

namespace halyard {
namespace {

void modulate_fused(Op& op) {
  op.describe("y = x * (1 + scale) + shift.");
  auto x = op.input("x", "[..., D]");
  auto scale = op.input("scale", "[..., D]", {.broadcast = true});
  auto shift = op.input("shift", "[..., D]", {.broadcast = true});
  auto y = op.output("y", "[..., D]", {.in_place = x});
  auto [row, col] = op.loops("row", "col");

  y(row, col) = modulate(x(row, col), scale(row, col), shift(row, col));
}

void gate_add(Op& op) {
  op.describe("y = x + gate * branch.");
  auto x = op.input("x", "[..., D]");
  auto gate = op.input("gate", "[..., D]", {.broadcast = true});
  auto branch = op.input("branch", "[..., D]");
  auto y = op.output("y", "[..., D]", {.in_place = x});
  auto [row, col] = op.loops("row", "col");

  y(row, col) = x(row, col) + gate(row, col) * branch(row, col);
}

HALYARD_OPERATOR(modulate_fused);
HALYARD_OPERATOR(gate_add);

}  // namespace
}  // namespace halyard
