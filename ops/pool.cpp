// Pooling: LeCun et al., Proc. IEEE 1998.
#include "dsl/registry.h"
#include "ops/window.h"

namespace halyard {
namespace {

Expr divisor(Op& op, const std::array<Expr, 2>& kernel) {
  auto given =
      op.param("divisor_override", 0, "if not 0, divides each sum in place of the window's size");
  return select(given != 0, Halide::cast<float>(given), Halide::cast<float>(kernel[0]) * kernel[1]);
}

void pool(Op& op, bool average) {
  auto kernel = op.list<2>("kernel", {}, "height, width");
  auto stride = op.list<2>("stride", {0, 0}, "down, across; 0 means the kernel's size");
  const ImageLayout layout(op);
  for (const int i : {0, 1}) stride[i] = select(stride[i] == 0, kernel[i], stride[i]);
  const Window window{kernel, stride, {1, 1}, padding_param(op)};
  auto x = op.input("x", layout.shape({"N", "H", "W", "C"}));
  window.declare(op);
  const auto& [top, left, bottom, right] = window.padding;
  op.require(max(top, bottom) < kernel[0] && max(left, right) < kernel[1],
             "padding must be smaller than the kernel");
  auto y = op.output("y", layout.shape({"N", "OH", "OW", "C"}));
  auto [batch, row, col, channel] = op.loops("batch", "row", "col", "channel");
  auto down = op.reduce("down", kernel[0]), across = op.reduce("across", kernel[1]);

  const Expr element =
      window.read(op, window.at({row, col}, {down, across}), average ? 0.0f : -INFINITY,
                  [&](const Expr& i, const Expr& j) { return x(layout(batch, i, j, channel)); });
  const Index here = layout(batch, row, col, channel);
  auto pooled = op.stage("pooled");
  average ? pooled(here) += element : pooled(here).maximize(element);
  y(here) = average ? pooled(here) / divisor(op, kernel) : pooled(here);
}

// https://pytorch.org/docs/stable/generated/torch.nn.MaxPool2d.html
void maxpool2d(Op& op) {
  op.describe(
      "The maximum of each window.\n"
      "The padding must be smaller than the kernel.");
  pool(op, false);
}

// https://pytorch.org/docs/stable/generated/torch.nn.AvgPool2d.html
void avgpool2d(Op& op) {
  op.describe("The mean of each window, in which the padding counts as zeros.");
  pool(op, true);
}

HALYARD_OPERATOR(maxpool2d);
HALYARD_OPERATOR(avgpool2d);

}  // namespace
}  // namespace halyard
