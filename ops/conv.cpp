#include "dsl/math.h"
#include "dsl/registry.h"
#include "ops/activation.h"
#include "ops/internal/winograd.h"
#include "ops/window.h"

namespace halyard {
namespace {

// What the ways to convolve have in common. Each tensor is indexed as if it were NHWC or OHWI.
struct Convolution {
  Op& op;
  const ImageLayout& layout;
  Window window;
  Tensor padded, weight, bias, residual, y;
  Activation activation;
  Loop batch;
  // An element of the padded image, straight from x.
  std::function<Expr(const Index& at, const Expr& channel)> read_pixel;

  Element tap(const Expr& filter, const Index& at, const Expr& channel) const {
    return weight(layout(filter, at[0], at[1], channel));
  }

  void store(const Index& at, const Expr& filter, const Expr& sum,
             const Expr& condition = {}) const {
    const Index here = layout(batch, at[0], at[1], filter);
    y(here).where(condition) =
        activation(sum + bias(filter) + branch(residual.present(), residual(here), 0.0f));
  }
};

// Each channel has one filter of its own.
void depthwise(const Convolution& c) {
  auto [row, col, channel, down, across] = c.op.loops("row", "col", "channel", "down", "across");
  const Index taps = {c.op.reduce("down", "KH"), c.op.reduce("across", "KW")};
  const Index here = c.layout(c.batch, row, col, channel);

  auto filters = c.op.stage("filters"), sum = c.op.stage("sum");
  filters(down, across, channel) = c.tap(channel, {down, across}, 0);
  sum(here) +=
      product(c.padded(c.batch, c.window.at({row, col}, taps), channel), filters(taps, channel));
  c.store({row, col}, channel, sum(here));
}

// For each group, a product of matrices: of the pixels' patches, by the filters.
void direct(const Convolution& c, bool pointwise) {
  Op& op = c.op;
  auto group = op.loop("group", "groups"), pixel = op.loop("pixel", "pixels");
  auto feature = op.loop("feature", "group_O"), k = op.loop("k"),
       each_k = op.reduce("k", "group_C");
  const Index tap = pointwise ? Index{} : Index{op.loop("down"), op.loop("across")};
  const Index each_tap =
      pointwise ? Index{} : Index{op.reduce("down", "KH"), op.reduce("across", "KW")};
  const Index offset = pointwise ? Index{0, 0} : tap;
  auto [row, col] = unflatten(pixel, op.dim("OH"), op.dim("OW"));
  if (pointwise) {
    // A kernel that is specialized for one line needs no division.
    row = known_below(select(op.dim("OH") == 1, 0, row), op.dim("OH"));
    col = known_below(pixel - (row * op.dim("OW")), op.dim("OW"));
  }
  const Expr filter = group * op.dim("group_O") + feature,
             channel = group * max(op.dim("group_C"), 0) + k;

  auto patches = op.stage("patches"), filters = op.stage("filters"), sum = op.stage("sum");
  patches(c.batch, group, pixel, tap, k) =
      c.padded(c.batch, c.window.at({row, col}, offset), channel);
  filters(group, feature, tap, k) = c.tap(filter, offset, k);
  sum(c.batch, group, pixel, feature) += product(patches(c.batch, group, pixel, each_tap, each_k),
                                                 filters(group, feature, each_tap, each_k));
  c.store({row, col}, filter, sum(c.batch, group, pixel, feature));
}

// A patch of m + 2 by m + 2 gives m by m pixels, with a product for each of its elements in place
// of nine for each pixel.
void winograd(const Convolution& c, int m) {
  Op& op = c.op;
  const internal::WinogradTransforms transforms = internal::winograd_transforms(m);
  const Expr rows = (op.dim("OH") + (m - 1)) / m, cols = (op.dim("OW") + (m - 1)) / m;
  auto patch = op.loop("patch", rows * cols), feature = op.loop("feature", "O");
  auto down = op.loop("down", m + 2), across = op.loop("across", m + 2), k = op.loop("k"),
       each_k = op.reduce("k", "C");
  auto row = op.loop("row", m), col = op.loop("col", m);
  const auto [top, left] = unflatten(patch, rows, cols);

  auto patches = op.stage("patches"), filters = op.stage("filters"), sum = op.stage("sum");
  patches(c.batch, down, across, patch, k) =
      transforms.of_image(down, across, [&](const Expr& i, const Expr& j) {
        return c.padded(c.batch, m * top + i, m * left + j, k);
      });
  filters(feature, down, across, k) = transforms.of_filter(
      down, across, [&](const Expr& i, const Expr& j) { return c.tap(feature, {i, j}, k); });
  sum(c.batch, down, across, patch, feature) += product(
      patches(c.batch, down, across, patch, each_k), filters(feature, down, across, each_k));
  const Index at = {m * top + row, m * left + col}, last = {op.dim("OH") - 1, op.dim("OW") - 1};
  const Index pixel = {min(at[0], last[0]), min(at[1], last[1])};
  const Expr fast = transforms.of_sums(
      row, col, [&](const Expr& i, const Expr& j) { return sum(c.batch, i, j, patch, feature); });

  // The transforms turn an infinity into NaN, and spread either over the patch. So a result that is
  // not finite is computed again, directly.
  const auto term = [&](const Index& t) {
    const Expr unpacked = transforms.tap(
        t[0], t[1], [&](const Expr& i, const Expr& j) { return filters(feature, i, j, t[2]); });
    return c.read_pixel({pixel[0] + t[0], pixel[1] + t[1]}, t[2]) *
           branch(c.weight.present(), c.tap(feature, {t[0], t[1]}, t[2]), unpacked);
  };
  c.store(pixel, feature, finite_or_sum(fast, {3, 3, op.dim("C")}, term),
          at[0] <= last[0] && at[1] <= last[1]);
}

// LeCun et al., Proc. IEEE 1998; groups are from Krizhevsky, Sutskever and Hinton, NIPS 2012.
// https://pytorch.org/docs/stable/generated/torch.nn.Conv2d.html
void conv2d(Op& op) {
  op.describe(
      "y = activation(x correlated with weight, plus bias, plus residual).\n"
      "On the CPU, a 3x3 filter with no stride, dilation or groups, and at least 16 channels in "
      "and out, uses Winograd's F(2x2, 3x3), unless a matrix unit takes it or winograd is 0. A "
      "result that is not finite is then computed again directly, which is much slower.\n"
      "winograd=4 takes F(4x4, 3x3). That is faster from about 14x14 pixels on "
      "if the weights are packed, and its error in f32 is about six times as large: from 1e-6 of "
      "the largest value at 16 channels to 6e-6 at 512.");
  op.relax_order();
  const ImageLayout layout(op);
  auto stride = op.list<2>("stride", {1, 1}, "down, across");
  auto padding = padding_param(op);
  auto dilation = op.list<2>("dilation", {1, 1}, "down, across");
  auto groups = op.param("groups", 1, "how many separate groups the channels are in");
  const Activation activation(op);
  auto x = op.input("x", layout.shape({"N", "H", "W", "C"}));
  auto weight = op.input("weight", layout.shape({"O", "KH", "KW", "C/groups"}), {.constant = true});
  auto bias = op.input("bias", "[O]", {.absent = 0});
  auto side = op.param("winograd", 2,
                       "the pixels along a patch's side; 4 is faster than 2 on all but small "
                       "images, and less exact; 0 convolves directly");
  op.require(side == 0 || side == 2 || side == 4, "winograd must be 0, 2 or 4");
  const Expr in = op.dim("C"), out = op.dim("O");
  op.require(groups > 0 && in % groups == 0 && out % groups == 0,
             "groups must divide the channels of x and the filters of weight");
  const Window window{{op.dim("KH"), op.dim("KW")}, stride, dilation, padding};
  window.declare(op);
  auto y = op.output("y", layout.shape({"N", "OH", "OW", "O"}));
  auto residual = op.input("residual", layout.shape({"N", "OH", "OW", "O"}),
                           {.absent = 0, .after_params = true});
  op.dim("group_C", in / groups);
  op.dim("group_O", out / groups);
  op.dim("pixels", op.dim("OH * OW"));
  const auto along = [&](int i, const std::string& axis) -> Op::WindowAxis {
    return {op.dim(axis), op.dim("O" + axis), stride[i],
            padding[i],   padding[i + 2],     dilation[i] * (op.dim("K" + axis) - 1) + 1};
  };
  op.sliding_window(op.dim("N"), along(0, "H"), along(1, "W"));

  // No path depends on the size of the image, so packed weights serve any.
  const Expr unpadded = max(padding[0], padding[1], padding[2], padding[3]) == 0;
  const Expr dense = max(groups, stride[0], stride[1], dilation[0], dilation[1]) == 1;
  const Expr in_patches = dense && op.dim("KH") == 3 && op.dim("KW") == 3 && min(in, out) >= 16;
  const Expr is_pointwise = op.dim("KH * KW") == 1 && unpadded,
             is_narrow = op.dim("group_O") <= kFewFilters;
  const Expr is_depthwise = groups > 1 && in == groups && out == groups;
  // Without a padded copy, channels that end inside a vector are masked for every tap.
  const Expr taps = op.dim("KH * KW"),
             repays_padding = taps > 25 || (groups % 32 != 0 && (taps > 9 || groups < 64));
  const std::string path =
      op.path({{"depthwise_wide", is_depthwise && repays_padding},
               {"depthwise", is_depthwise},
               {"pointwise_few_filters", is_pointwise && is_narrow},
               {"pointwise", is_pointwise},
               {"winograd_2_few_filters", in_patches && side == 2 && is_narrow},
               {"winograd_2", in_patches && side == 2},
               {"winograd_4", in_patches && side == 4},
               {"general"}});
  const bool pointwise = path.starts_with("pointwise");

  auto [batch, row, col, channel] = op.loops("batch", "row", "col", "channel");
  const auto read_pixel = [&, batch = batch](const Index& at, const Expr& c) {
    const auto image = [&](const Expr& i, const Expr& j) { return x(layout(batch, i, j, c)); };
    return pointwise ? image(at[0], at[1]) : window.read(op, at, 0, image);
  };
  auto padded = op.stage("padded");
  padded(batch, row, col, channel) = read_pixel({row, col}, channel);

  const Convolution convolution{op,       layout, window,     padded, weight,    bias,
                                residual, y,      activation, batch,  read_pixel};
  if (path.starts_with("depthwise")) return depthwise(convolution);
  if (path.starts_with("winograd")) return winograd(convolution, path == "winograd_4" ? 4 : 2);
  direct(convolution, pointwise);
}

HALYARD_OPERATOR(conv2d);

}  // namespace
}  // namespace halyard
