#include "dsl/registry.h"
#include "ops/window.h"

namespace halyard {
namespace {

using Halide::cast;

// Keys, IEEE Trans. ASSP 1981, with a = -3/4. The distance is from 0 to 2.
Expr cubic_weight(const Expr& d) {
  return select(d <= 1, (1.25f * d - 1) * d - 1, -0.75f * (d - 2) * (d - 2)) * (d - 1);
}

// https://pytorch.org/docs/stable/generated/torch.nn.functional.interpolate.html
void resize(Op& op) {
  op.describe(
      "An image at another size.\n"
      "Along an axis of n pixels that becomes m, pixel i of y lies at (i + 1/2) * n/m - 1/2 in x "
      "with half_pixel, at i * (n - 1)/(m - 1) with align_corners, and at i * n/m with asymmetric. "
      "nearest rounds that down with asymmetric, and otherwise to the nearest pixel, with halves "
      "going up. cubic has a = -0.75. Beyond its edges, x repeats them.");
  const ImageLayout layout(op);
  auto size = op.list<2>("output_size", {}, "height, width");
  const std::string mode = op.variant("mode", {"nearest", "linear", "cubic"}, "how to interpolate");
  auto grid = op.choice("coordinates", {"half_pixel", "align_corners", "asymmetric"},
                        "where a pixel of y lies in x");
  auto x = op.input("x", layout.shape({"N", "H", "W", "C"}));
  op.require(min(size[0], size[1]) >= 0, "output_size must not be negative");
  op.require(min(op.dim("H"), op.dim("W")) > 0, "x must have a height and a width");
  op.dim("OH", size[0]), op.dim("OW", size[1]);
  auto y = op.output("y", layout.shape({"N", "OH", "OW", "C"}));
  auto [batch, channel] = op.loops("batch", "channel");
  auto row = op.loop("row", "OH"), col = op.loop("col", "OW");
  const int taps = mode == "nearest" ? 1 : mode == "linear" ? 2 : 4;

  // The position is a ratio of whole numbers, so that no rounding can pick another pixel.
  const auto sample = [&](const std::string& name, const Loop& loop, const Expr& from,
                          const Expr& to) {
    const Expr i = cast<int64_t>(loop), n = cast<int64_t>(from), m = cast<int64_t>(to);
    const Expr corners = grid.is("align_corners"), plain = grid.is("asymmetric");
    const Expr below = 2 * max(select(corners, m - 1, m), 1),
               above = select(corners, 2 * i * (n - 1), plain, 2 * i * n, (2 * i + 1) * n - m);
    auto pixels = op.stage(name + "_pixels"), fractions = op.stage(name + "_fractions");
    pixels(loop) = cast<int>((taps == 1 ? above + select(plain, 0, below / 2) : above) / below);
    if (taps > 1) fractions(loop) = cast<float>(above % below) / cast<float>(below);
    return [=](const std::function<Expr(const Expr&)>& read) {
      const auto at = [&](int tap) { return read(clamp(pixels(loop) + tap, 0, from - 1)); };
      if (taps == 1) return at(0);
      const Expr t = fractions(loop);
      if (taps == 2) return at(0) * (1 - t) + at(1) * t;
      return at(-1) * cubic_weight(t + 1) + at(0) * cubic_weight(t) + at(1) * cubic_weight(1 - t) +
             at(2) * cubic_weight(2 - t);
    };
  };
  const auto down = sample("row", row, op.dim("H"), op.dim("OH")),
             across = sample("col", col, op.dim("W"), op.dim("OW"));
  y(layout(batch, row, col, channel)) = down([&, batch = batch, channel = channel](const Expr& i) {
    return across([&](const Expr& j) { return Expr(x(layout(batch, i, j, channel))); });
  });
}

HALYARD_OPERATOR(resize);

}  // namespace
}  // namespace halyard
