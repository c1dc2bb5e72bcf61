#include "dsl/math.h"
#include "dsl/registry.h"
#include "ops/activation.h"
#include "ops/window.h"

namespace halyard {
namespace {

// Wu and He, arXiv:1803.08494. https://pytorch.org/docs/stable/generated/torch.nn.GroupNorm.html
void group_norm(Op& op) {
  op.describe(
      "y = activation((x - mean) / sqrt(variance + eps) * weight + bias), where the statistics "
      "are of each group of adjacent channels of an image.");
  op.relax_order();
  const ImageLayout layout(op);
  auto groups = op.param("groups", required, "how many groups the channels are in");
  auto eps = op.param("eps", 1e-5, "added under the square root");
  const Activation activation(op);
  const std::string shape = layout.shape({"N", "H", "W", "C"});
  auto x = op.input("x", shape), weight = op.input("weight", "[C]", {.absent = 1}),
       bias = op.input("bias", "[C]", {.absent = 0});
  auto y = op.output("y", shape);
  op.require(groups > 0 && op.dim("C") % groups == 0, "groups must divide the channels of x");
  op.require(eps >= 0, "eps must not be negative");
  const Expr size = op.dim("group_C", op.dim("C") / groups), height = op.dim("H"),
             width = op.dim("W");
  auto [batch, row, col, channel] = op.loops("batch", "row", "col", "channel");
  auto group = op.loop("group", groups);

  // A band is one line of the image, or as many as have the pixels that the schedule asks for.
  const int pixels = op.size("band", 1);
  const Expr tall = pixels > 1 ? max(pixels / max(width, 1), 1) : 1,
             bands = (height + tall - 1) / tall;
  const auto lines_in = [&](const Expr& b) { return min(height - b * tall, tall); };
  const auto line = [&](const Expr& b, const Expr& i) { return min(b * tall + i, height - 1); };
  auto band = op.loop("band", bands), each_band = op.reduce("band", bands);
  auto down = op.reduce("down", tall), across = op.reduce("across", width),
       member = op.reduce("member", size);

  // One pass over x gives the moments of each band of each channel. They are measured from the
  // mean of a few of its elements, so a mean far from zero costs no digits.
  constexpr int kSamples = 4;
  Expr samples = 0.0f;
  for (int i = 0; i < kSamples; ++i) {
    const auto spot = [&](const Expr& n) { return n / kSamples * i + n / (2 * kSamples); };
    samples +=
        x(layout(batch, line(band, spot(lines_in(band))), min(spot(width), width - 1), channel)) /
        kSamples;
  }
  auto pivots = op.stage("pivots");
  pivots(batch, band, channel) = samples;
  const Expr deviation =
      x(layout(batch, line(band, down), across, channel)) - pivots(batch, band, channel);
  auto moments = op.stage("moments");
  auto power = op.loop("power", 2);
  const Element moment = moments(batch, band, power, channel);
  (pixels > 1 ? moment.where(down < lines_in(band)) : moment) +=
      select(power == 0, deviation, deviation * deviation);

  // The bands are merged as in Chan, Golub and LeVeque, The American Statistician 1983, and are
  // measured from one of the group's pivots.
  const Expr step = max(size, 1), first = clamp(group * step, 0, op.dim("C") - 1),
             c = clamp(group * step + member, 0, op.dim("C") - 1);
  const Expr sum = moments(batch, each_band, 0, c),
             in_band = Halide::cast<float>(lines_in(each_band)) * width,
             in_group = Halide::cast<float>(height) * width * size;
  auto origin = op.stage("origin"), total = op.stage("total"), spread = op.stage("spread");
  origin(batch, group) = pivots(batch, bands / 2, first);
  const Expr band_mean = pivots(batch, each_band, c) - origin(batch, group) + sum / in_band;
  total(batch, group) += band_mean * (in_band / in_group);
  const Expr apart = band_mean - total(batch, group);
  spread(batch, group) +=
      max(moments(batch, each_band, 1, c) - sum * (sum / in_band), 0) + apart * apart * in_band;

  const Expr own = clamp(channel / step, 0, groups - 1);
  auto centre = op.stage("centre"), scale = op.stage("scale"), shift = op.stage("shift");
  centre(batch, channel) = origin(batch, own) + total(batch, own);
  scale(batch, channel) = rsqrt(spread(batch, own) / in_group + eps) * weight(channel);
  // This takes off what rounding the centre has lost.
  shift(batch, channel) =
      bias(channel) -
      (origin(batch, own) - centre(batch, channel) + total(batch, own)) * scale(batch, channel);
  const Index here = layout(batch, row, col, channel);
  y(here) = activation((x(here) - centre(batch, channel)) * scale(batch, channel) +
                       shift(batch, channel));
}

HALYARD_OPERATOR(group_norm);

}  // namespace
}  // namespace halyard
