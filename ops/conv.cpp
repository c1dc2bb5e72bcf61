#include "dsl/math.h"
#include "dsl/registry.h"
#include "ops/activation.h"
#include "ops/window.h"

namespace halyard {
namespace {

// LeCun et al., Proc. IEEE 1998; groups are from Krizhevsky, Sutskever and Hinton, NIPS 2012.
// https://pytorch.org/docs/stable/generated/torch.nn.Conv2d.html
void conv2d(Op& op) {
  op.describe("y = activation(x correlated with weight, plus bias).");
  const ImageLayout layout(op);
  auto stride = op.list<2>("stride", {1, 1}, "down, across");
  auto padding = padding_param(op);
  auto dilation = op.list<2>("dilation", {1, 1}, "down, across");
  auto groups = op.param("groups", 1, "how many separate groups the channels are in");
  const Activation activation(op);
  auto x = op.input("x", layout.shape({"N", "H", "W", "C"}));
  auto weight = op.input("weight", layout.shape({"O", "KH", "KW", "C/groups"}), {.constant = true});
  auto bias = op.input("bias", "[O]", {.absent = 0});
  const Expr in = op.dim("C"), out = op.dim("O");
  op.require(groups > 0 && in % groups == 0 && out % groups == 0,
             "groups must divide the channels of x and the filters of weight");
  const Window window{{op.dim("KH"), op.dim("KW")}, stride, dilation, padding};
  window.declare(op);
  auto y = op.output("y", layout.shape({"N", "OH", "OW", "O"}));
  const Expr depth = op.dim("group_C", in / groups), features = op.dim("group_O", out / groups);
  const Expr pixels = op.dim("pixels", op.dim("OH * OW"));
  const Expr unpadded = max(padding[0], padding[1], padding[2], padding[3]) == 0;
  const std::string path = op.path({{"depthwise", groups > 1 && in == groups && out == groups},
                                    {"pointwise", op.dim("KH * KW") == 1 && unpadded},
                                    {"general"}});
  auto [batch, row, col, channel] = op.loops("batch", "row", "col", "channel");
  auto padded = op.stage("padded"), filters = op.stage("filters"), sum = op.stage("sum");
  const auto image = [&](const Expr& i, const Expr& j) { return x(layout(batch, i, j, channel)); };
  padded(batch, row, col, channel) =
      path == "pointwise" ? image(row, col) : window.read(op, {row, col}, 0, image);

  // The taps of a filter, as the loops of a sum and of its operands. A pointwise one has just one.
  Index taps, tap_loops;
  if (path != "pointwise") {
    taps = {op.reduce("down", "KH"), op.reduce("across", "KW")};
    tap_loops = {op.loop("down"), op.loop("across")};
  }
  const Index tap = tap_loops.empty() ? Index{0, 0} : tap_loops;

  if (path == "depthwise") {
    filters(tap, channel) = weight(layout(channel, tap[0], tap[1], 0));
    const Index here = layout(batch, row, col, channel);
    sum(here) +=
        product(padded(batch, window.at({row, col}, taps), channel), filters(taps, channel));
    y(here) = activation(sum(here) + bias(channel));
    return;
  }

  // For each group, a product of matrices: of the pixels' patches, by the filters.
  auto group = op.loop("group", groups), pixel = op.loop("pixel", pixels);
  auto feature = op.loop("feature", features), k = op.reduce("k", depth), c = op.loop("k");
  const auto [down, across] = unflatten(pixel, op.dim("OH"), op.dim("OW"));
  const Expr filter = group * features + feature;
  auto patches = op.stage("patches");
  patches(batch, group, pixel, tap_loops, c) =
      padded(batch, window.at({down, across}, tap), group * max(depth, 0) + c);
  filters(group, feature, tap_loops, c) = weight(layout(filter, tap[0], tap[1], c));
  sum(batch, group, pixel, feature) +=
      product(patches(batch, group, pixel, taps, k), filters(group, feature, taps, k));
  y(layout(batch, down, across, filter)) =
      activation(sum(batch, group, pixel, feature) + bias(filter));
}

HALYARD_OPERATOR(conv2d);

}  // namespace
}  // namespace halyard
