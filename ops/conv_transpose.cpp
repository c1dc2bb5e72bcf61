#include "dsl/math.h"
#include "dsl/registry.h"
#include "ops/activation.h"
#include "ops/search.h"
#include "ops/window.h"

namespace halyard {
namespace {

// Zeiler et al., CVPR 2010. The pixels of y that are a whole number of strides apart, a phase, all
// meet the same taps of a filter. So each phase is a small convolution of x, and no product is with
// an inserted zero: Shi et al., arXiv:1609.07009.
// https://pytorch.org/docs/stable/generated/torch.nn.ConvTranspose2d.html
void conv_transpose2d(Op& op) {
  op.describe(
      "y = activation(the sum of each pixel of x times weight, a stride apart, plus bias).\n"
      "The padding is cut off the result. A negative one adds pixels, as output_padding does in "
      "PyTorch.");
  op.relax_order();
  const ImageLayout layout(op);
  auto stride = op.list<2>("stride", {1, 1}, "down, across");
  auto padding = padding_param(op);
  auto dilation = op.list<2>("dilation", {1, 1}, "down, across");
  auto groups = op.param("groups", 1, "how many separate groups the channels are in");
  const Activation activation(op);
  auto x = op.input("x", layout.shape({"N", "H", "W", "C"}));
  auto weight = op.input("weight", layout.shape({"C", "KH", "KW", "O/groups"}), {.constant = true});
  auto bias = op.input("bias", "[O]", {.absent = 0});
  op.require(groups > 0 && op.dim("C") % groups == 0, "groups must divide the channels of x");
  op.require(min(op.dim("KH"), op.dim("KW")) > 0, "the kernel must not be empty");
  op.require(min(op.dim("H"), op.dim("W")) > 0, "x must have a height and a width");
  op.require(min(stride[0], stride[1]) > 0, "stride must be positive");
  op.require(min(dilation[0], dilation[1]) > 0, "dilation must be positive");

  // Along each axis: the result's size, and how many pixels of x reach one of its own.
  std::array<Expr, 2> step, kernel, size, taps, places;
  for (const int i : {0, 1}) {
    const std::string axis = i == 0 ? "H" : "W";
    step[i] = max(stride[i], 1), kernel[i] = op.dim("K" + axis);
    const Expr last_tap = dilation[i] * (kernel[i] - 1);
    size[i] = op.dim("O" + axis,
                     (op.dim(axis) - 1) * stride[i] + last_tap + 1 - padding[i] - padding[i + 2]);
    taps[i] = op.dim("taps_" + axis, last_tap / stride[i] + 1);
    places[i] =
        op.dim("places_" + axis, (size[i] + padding[i] % step[i] + stride[i] - 1) / stride[i]);
  }
  auto y = op.output("y", layout.shape({"N", "OH", "OW", "O"}));
  const Expr group_in = op.dim("C") / max(groups, 1),
             group_out = op.dim("group_O", op.dim("O") / groups);

  // Otherwise some phases meet fewer taps than others.
  const Expr is_even =
      max(dilation[0], dilation[1]) == 1 && kernel[0] % step[0] + kernel[1] % step[1] == 0;
  const bool uneven = op.path({{"fewest_filters", group_out <= kFewestFilters},
                               {"few_filters", group_out <= kFewFilters},
                               {"uneven", !is_even},
                               {"general"}}) != "general";
  // A schedule that takes one tap at a time skips those that a phase does not meet. Otherwise they
  // are multiplied as zeros.
  const bool skips = op.size("taps_at_once", 1024) == 1 && uneven;

  auto [batch, row, col, channel, k] = op.loops("batch", "row", "col", "channel", "k");
  auto down = op.loop("down", taps[0]), across = op.loop("across", taps[1]);
  auto phase = op.loop("group", groups * step[0] * step[1]),
       pixel = op.loop("pixel", places[0] * places[1]), feature = op.loop("feature", group_out);
  const Index each = {op.reduce("down", taps[0]), op.reduce("across", taps[1]),
                      op.reduce("k", group_in)};
  const auto [group, within] = unflatten(phase, max(groups, 1), step[0] * step[1]);
  const std::array offset = unflatten(within, step[0], step[1]),
                   place = unflatten(pixel, places[0], places[1]);

  // Which tap of the filter a phase takes as its t-th, and whether there is such a tap.
  const auto tap_of = [&](int i, const Expr& t) {
    const Expr reach = (taps[i] - 1 - t) * step[i] + offset[i], gap = max(dilation[i], 1);
    return std::pair(clamp(reach / gap, 0, kernel[i] - 1),
                     reach % gap == 0 && reach / gap < kernel[i]);
  };
  // The pixel is masked as well as the tap, since it may be infinite.
  const auto masked = [&](const Expr& value) {
    return uneven && !skips ? select(tap_of(0, down).second && tap_of(1, across).second, value, 0)
                            : value;
  };
  const Window window{taps,
                      {1, 1},
                      {1, 1},
                      {taps[0] - 1 - padding[0] / step[0], taps[1] - 1 - padding[1] / step[1]}};

  auto padded = op.stage("padded"), patches = op.stage("patches"), filters = op.stage("filters"),
       sum = op.stage("sum");
  padded(batch, row, col, channel) = window.read(
      op, {row, col}, 0, [&, batch = batch, channel = channel](const Expr& i, const Expr& j) {
        return x(layout(batch, i, j, channel));
      });
  patches(batch, phase, pixel, down, across, k) =
      masked(padded(batch, place[0] + down, place[1] + across, group * group_in + k));
  filters(phase, feature, down, across, k) =
      masked(weight(layout(clamp(group * group_in + k, 0, op.dim("C") - 1), tap_of(0, down).first,
                           tap_of(1, across).first, feature)));
  const Element total = sum(batch, phase, pixel, feature);
  (skips ? total.where(as_bound(tap_of(0, each[0]).second) && as_bound(tap_of(1, each[1]).second))
         : total) += product(patches(batch, phase, pixel, each), filters(phase, feature, each));

  const Expr i = place[0] * step[0] + offset[0] - padding[0] % step[0],
             j = place[1] * step[1] + offset[1] - padding[1] % step[1],
             filter = group * group_out + feature;
  y(layout(batch, clamp(i, 0, size[0] - 1), clamp(j, 0, size[1] - 1), filter))
      .where(0 <= i && i < size[0] && 0 <= j && j < size[1]) =
      activation(sum(batch, phase, pixel, feature) + bias(filter));
}

HALYARD_OPERATOR(conv_transpose2d);

}  // namespace
}  // namespace halyard
