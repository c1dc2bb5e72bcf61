// GridSample, as a weighted sum of gathered elements.
#include "models/onnx/interpolation.h"

namespace halyard::graph::internal {
namespace {

class GridSampling {
 public:
  explicit GridSampling(Operation& op)
      : x_(op[0]),
        grid_(op[1]),
        padding_(chosen(op, "padding_mode", {"zeros", "border", "reflection"})),
        mode_(op.opset < 20 ? chosen(op, "mode", {"bilinear", "nearest", "bicubic"})
                            : chosen(op, "mode", {"linear", "nearest", "cubic"})),
        corners_(op.integer("align_corners", 0) != 0) {
    expect_real(x_), expect_real(grid_), expect_rank("X", x_, 3, 5),
        expect_rank("grid", grid_, x_.rank(), x_.rank());
    expect_shape("grid", grid_,
                 Dims{x_.dim(0)} + dims_between(grid_, 1, x_.rank() - 1) + Dims{x_.rank() - 2});
  }

  Value result() const {
    return sample(2, size_value(0))
        .reshaped(Dims{x_.dim(0), x_.dim(1)} + dims_between(grid_, 1, x_.rank() - 1))
        .cast(x_.dtype());
  }

 private:
  // Interpolates along the axes from this one on. `place` counts through those before it.
  Value sample(int axis, const Value& place) const {
    if (axis == x_.rank())
      return compute(
          "GatherElements",
          {flattened(widened(x_), 2), place.broadcast({x_.dim(0), x_.dim(1), place.dim(2)})},
          {{"axis", 2}});
    if (!require_at_most(1, x_.dim(axis))) fail("an empty axis cannot be sampled");
    const Value at = position(axis), first = compute(mode_ == "nearest" ? "Round" : "Floor", {at});
    const int support = mode_ == "nearest" ? 0 : mode_.ends_with("linear") ? 1 : 2;
    std::optional<Value> total;
    for (int t = std::min(1 - support, 0); t <= support; ++t) {
      const Value tap = add(first, number_like(at, t)), wanted = tap.cast(i64),
                  id = inside(wanted, x_.dim(axis));
      Value term = sample(axis + 1, add(mul(place, size_value(x_.dim(axis))), id));
      if (padding_ == "zeros") term = where(equal(id, wanted), term, number_like(term, 0));
      if (support > 0)
        term =
            mul(term,
                weight_at(compute("Abs", {sub(tap, at)}), support == 1, -0.75).cast(term.dtype()));
      total = total ? add(*total, term) : term;
    }
    return *total;
  }

  // It is [N, 1, points].
  Value position(int axis) const {
    const Value unit =
        unsqueezed(flattened(selected(widened(grid_), -1, x_.rank() - 1 - axis), 1), 1);
    const Value n = size_like(unit, x_.dim(axis)), one = number_like(unit, 1), last = sub(n, one);
    const Value at =
        corners_ ? mul(mul(add(unit, one), 0.5), last) : mul(sub(mul(add(unit, one), n), one), 0.5);
    return padding_ == "border"
               ? where(less(one, compute("Abs", {unit})), between(at, number_like(at, 0), last), at)
               : at;
  }

  Value inside(const Value& i, const Dim& n) const {
    if (padding_ != "reflection") return between(i, size_value(0), size_value(n - 1));
    const Dim period = corners_ ? max(2 * (n - 1), 1) : 2 * n;
    const Value phase = compute("Mod", {i, size_value(period)});
    return compute("Min", {phase, sub(size_value(corners_ ? period : period - 1), phase)});
  }

  Value x_, grid_;
  std::string padding_, mode_;
  bool corners_;
};

void define_grid_sample(Definitions& d) {
  d["GridSample"] = [](Operation& op) { return GridSampling(op).result(); };
}

HALYARD_DEFINITIONS(define_grid_sample);

}  // namespace
}  // namespace halyard::graph::internal
