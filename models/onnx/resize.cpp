// Resize. It is a view if it only repeats elements, a node if the operator
// `resize` can compute it, and otherwise a weighted sum of gathered elements, an axis at a time.
#include <cmath>

#include "models/onnx/interpolation.h"

namespace halyard::graph::internal {
namespace {

class Resizing {
 public:
  explicit Resizing(Operation& op)
      : op_(op),
        x_(op[0]),
        mode_(chosen(op, "mode", {"nearest", "linear", "cubic"})),
        // Before version 11 there was no choice.
        grid_(op.opset < 11 ? "asymmetric"
                            : chosen(op, "coordinate_transformation_mode",
                                     {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                      "align_corners", "asymmetric", "tf_half_pixel_for_nn",
                                      "tf_crop_and_resize"})),
        rounding_(op.opset < 11
                      ? "floor"
                      : chosen(op, "nearest_mode",
                               {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        sharpness_(op.real("cubic_coeff_a", -0.75)),
        outside_(op.real("extrapolation_value", 0)),
        excludes_(op.integer("exclude_outside", 0) != 0),
        antialias_(op.integer("antialias", 0) != 0 && mode_ != "nearest") {
    for (const int64_t axis : op.integers("axes", axes_between(0, x_.rank())))
      axes_.push_back({axis_of(axis, x_.rank()), x_.dim(static_cast<int>(axis))});
    const auto given = [&](size_t input) { return op.has(input) && elements_in(op[input]) != 0; };
    const std::string policy =
        chosen(op, "keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    if (op.opset >= 11) op.ignore(1), op.ignore(2);
    if (op.opset >= 11 && given(3)) {
      take_sizes(policy);
    } else {
      take_scales(op.has("scales")
                      ? constant(f32, {std::ssize(op.reals("scales"))}, op.reals("scales"))
                      : op[op.opset < 11 ? 1 : 2]);
    }
    if (grid_ != "tf_crop_and_resize")
      std::erase_if(axes_, [&](const Side& side) {
        return side.from == side.to && !side.scale && grid_ != "tf_half_pixel_for_nn";
      });
  }

  Value result() const {
    if (std::ranges::all_of(axes_, [&](const Side& side) { return repeats(side); })) {
      Value y = x_;
      for (const Side& side : axes_)
        y = repeated(y, side.axis, *exact_quotient(side.to, side.from), true);
      return y;
    }
    for (const Side& side : axes_) {
      if (!require_at_most(1, side.from)) fail("an empty axis cannot be resized");
    }
    if (const auto y = as_node()) return *y;
    Value y = mode_ == "nearest" ? x_ : widest(is_integer(x_.dtype()) ? x_.cast(f32) : x_),
          is_outside = constant(boolean, {}, {0});
    for (const Side& side : axes_) {
      const Value at = positions(side);
      y = mode_ == "nearest" ? taken(y, side.axis, inside(nearest(at), side))
                             : interpolated(y, side, at);
      const Value beyond =
          compute("Or", {less(at, real(0)), less(size_value(side.from - 1, f64), at)});
      if (grid_ == "tf_crop_and_resize")
        is_outside = compute("Or", {is_outside, along_axis(beyond, side.axis, x_.rank())});
    }
    if (is_integer(x_.dtype()) && mode_ != "nearest") y = compute("Round", {y});
    return where(is_outside, number_like(y, outside_), y).cast(x_.dtype());
  }

 private:
  struct Side {
    int axis;
    Dim from, to = 0;
    std::optional<Value> scale = {};  // in f64, unless it is to / from
  };

  static Value real(double number) { return constant(f64, {}, {number}); }

  void take_sizes(const std::string& policy) {
    const Dims sizes = op_.sizes("sizes", 3);
    if (sizes.size() != axes_.size())
      fail("sizes has {} values, expected {}", sizes.size(), axes_.size());
    for (size_t i = 0; i < sizes.size(); ++i) {
      axes_[i].to = sizes[i];
      if (!require_at_most(0, sizes[i])) fail("sizes is {}", to_text(sizes));
    }
    if (policy == "stretch" || axes_.empty()) return;
    Dim above = sizes[0], below = axes_[0].from;
    for (const Side& side : axes_) {
      const Dim takes = policy == "not_larger" ? is_less(side.to * below, above * side.from)
                                               : is_less(above * side.from, side.to * below);
      above += takes * (side.to - above), below += takes * (side.from - below);
    }
    for (Side& side : axes_)
      side.to = ((2 * side.from * above) + below) / max(2 * below, 1),
      side.scale = div(size_value(above, f64), size_value(below, f64));
  }

  void take_scales(const Value& scales) {
    expect_shape("scales", scales, {std::ssize(axes_)});
    for (int i = 0; Side& side : axes_) {
      const Value scale = selected(scales, 0, i++);
      const double number = scale.uniform().value_or(NAN);
      if (number <= 0) fail("a scale is {}, and must be positive", number);
      if (number == std::trunc(number) && number < 1 << 20) {
        side.to = side.from * static_cast<int64_t>(number);
        continue;
      }
      side.to = read_sizes(mul(size_value(side.from, f32), scale.cast(f32)).cast(i64))[0];
      require_at_most(0, side.to);
      const bool is_exact =
          side.to.known() && side.from.known() &&
          static_cast<double>(side.from.fixed()) * number == static_cast<double>(side.to.fixed());
      if (!is_exact) side.scale = scale.cast(f64);
    }
  }

  bool repeats(const Side& side) const {
    const bool rounds_to_own =
        grid_ == "asymmetric" ? rounding_ == "floor"
                              : grid_.ends_with("half_pixel") && rounding_.starts_with("round");
    return mode_ == "nearest" && rounds_to_own && !side.scale && side.from != 0 &&
           exact_quotient(side.to, side.from);
  }

  std::optional<Value> as_node() const {
    const bool is_short =
        std::ranges::any_of(axes_, [](const Side& side) { return side.to.lowest() <= 1; });
    const std::string grid = grid_ == "pytorch_half_pixel" && !is_short ? "half_pixel" : grid_;
    const bool has_mode =
        mode_ == "nearest"
            ? rounding_ == (grid == "asymmetric" ? "floor" : "round_prefer_ceil")
            : !antialias_ && !excludes_ && (mode_ == "linear" || sharpness_ == -0.75);
    if (x_.rank() != 4 || !has_kernels({x_}) || !has_mode ||
        (grid != "half_pixel" && grid != "align_corners" && grid != "asymmetric") ||
        std::ranges::any_of(axes_, [](const Side& side) { return side.axis < 2 || side.scale; }))
      return {};
    Dims shape = x_.dims();
    for (const Side& side : axes_) shape[side.axis] = side.to;
    return add_node({"Resize", x_.dtype(), shape, {x_}, {{"mode", mode_}, {"coordinates", grid}}});
  }

  // Where each element of the result lies in x.
  Value positions(const Side& side) const {
    const Value i = counting(side.to).cast(f64), n = size_value(side.from, f64),
                m = size_value(side.to, f64), half = real(0.5);
    const auto unscaled = [&](const Value& v) {
      return side.scale ? div(v, *side.scale) : div(mul(v, n), m);
    };
    const Value length = side.scale ? mul(n, *side.scale) : m, is_long = less(real(1), m),
                last = sub(n, real(1));
    Value centred = sub(unscaled(add(i, half)), half);
    if (grid_ == "half_pixel") return centred;
    if (grid_ == "half_pixel_symmetric")
      return add(mul(mul(n, half), sub(real(1), div(m, length))), centred);
    if (grid_ == "pytorch_half_pixel") return where(is_long, centred, real(0));
    if (grid_ == "asymmetric") return unscaled(i);
    if (grid_ == "tf_half_pixel_for_nn") return unscaled(add(i, half));
    const Value across = div(mul(i, last), sub(m, real(1)));
    if (grid_ == "align_corners") return where(is_long, across, real(0));
    const int place = static_cast<int>(&side - axes_.data());
    const Value start = selected(op_[1], 0, place).cast(f64),
                end = selected(op_[1], 0, place + std::ssize(axes_)).cast(f64);
    return where(is_long, add(mul(start, last), mul(across, sub(end, start))),
                 mul(mul(add(start, end), half), last));
  }

  Value nearest(const Value& at) const {
    if (rounding_ == "round_prefer_floor") return compute("Ceil", {sub(at, real(0.5))});
    return compute(rounding_ == "ceil" ? "Ceil" : "Floor",
                   {rounding_ == "round_prefer_ceil" ? add(at, real(0.5)) : at});
  }

  static Value inside(const Value& at, const Side& side) {
    return between(at.cast(i64), size_value(0), size_value(side.from - 1));
  }

  // With antialias, shrinking stretches the filter.
  Value interpolated(const Value& x, const Side& side, const Value& at) const {
    const int64_t support = mode_ == "linear" ? 1 : 2;
    const Dim radius = antialias_
                           ? max(((support * side.from) + side.to - 1) / max(side.to, 1), support)
                           : support;
    const Value taps = add(unsqueezed(compute("Floor", {at}), 1),
                           add(counting(2 * radius), size_value(1 - radius)).cast(f64));
    Value distances = compute("Abs", {sub(taps, unsqueezed(at, 1))});
    if (antialias_)
      distances =
          mul(distances, compute("Min", {side.scale.value_or(div(size_value(side.to, f64),
                                                                 size_value(side.from, f64))),
                                         real(1)}));
    Value weights = weight_at(distances, mode_ == "linear", sharpness_);
    const Value ids = inside(taps, side);
    if (excludes_) weights = where(equal(ids.cast(f64), taps), weights, real(0));
    if (excludes_ || antialias_) weights = div(weights, sum_of(weights));
    weights = weights.cast(x.dtype()).reshaped(weights.dims() + Dims(x.rank() - side.axis - 1, 1));
    if (radius.known().value_or(3) > 2)
      return selected(sum_of(mul(taken(x, side.axis, ids), weights).moved(side.axis + 1, -1)), -1,
                      0);
    const auto term = [&](int64_t t) {
      return mul(taken(x, side.axis, selected(ids, 1, t)), selected(weights, 1, t));
    };
    Value total = term(0);
    for (int64_t t = 1; t < 2 * radius.fixed(); ++t) total = add(total, term(t));
    return total;
  }

  Operation& op_;
  Value x_;
  std::string mode_, grid_, rounding_;
  double sharpness_, outside_;
  bool excludes_, antialias_;
  std::vector<Side> axes_;
};

void define_resize(Definitions& d) {
  d["Resize"] = d["Upsample"] = [](Operation& op) { return Resizing(op).result(); };
}

HALYARD_DEFINITIONS(define_resize);

}  // namespace
}  // namespace halyard::graph::internal
