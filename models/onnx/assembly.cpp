// The operators that make constants, and that put tensors together.
#include <cmath>

#include "models/onnx/definitions.h"

namespace halyard::graph::internal {
namespace {

Value list_of(DType dtype, const std::vector<double>& numbers) {
  return constant(dtype, {std::ssize(numbers)}, numbers);
}

Value shape_of(Operation& op) {
  const int64_t rank = op[0].rank();
  const auto place = [&](int64_t at) {
    return static_cast<int>(std::clamp<int64_t>(at < 0 ? at + rank : at, 0, rank));
  };
  const Dims dims =
      dims_between(op[0], place(op.integer("start", 0)), place(op.integer("end", rank)));
  return sizes_value({std::ssize(dims)}, dims);
}

Dim length_of_range(const Value& start, const Value& limit, const Value& step) {
  if (step.uniform() == 0) fail("its step is 0");
  if (!is_integer(start.dtype())) {
    const DType wide = can_precompute({start, limit, step}, 0) ? f64 : widened(start).dtype();
    const Value span =
        start.uniform() == 0 ? limit.cast(wide) : sub(limit.cast(wide), start.cast(wide));
    // A size that was cast to a real comes back as it was.
    const bool counts = step.uniform() == 1 && span.node().kind == kSizes &&
                        known_sizes(span) == known_sizes(span.cast(i64).cast(f32));
    return max(
        read_sizes((counts ? span : compute("Ceil", {div(span, step.cast(wide))})).cast(i64))[0],
        0);
  }
  if (can_precompute({start, limit, step}, 0)) {
    const Whole span = Whole{integers_of(limit)[0]} - integers_of(start)[0],
                by = integers_of(step)[0];
    return static_cast<int64_t>(
        std::clamp<Whole>((span + by - (by > 0 ? 1 : -1)) / by, 0, kHugeSize));
  }
  const Dim by = read_sizes(step)[0];
  if (!by.known()) require_at_most(1, max(by, -by));
  const Dim count = -((read_sizes(start)[0] - read_sizes(limit)[0]) / by);
  // Exporters count up to a length that they have computed, and use that length elsewhere too.
  return stage_of(count) > 0 && by == 1 && require_at_most(0, count) ? count : max(count, 0);
}

Value range(Operation& op) {
  expect_one_type({op[0], op[1], op[2]});
  op.expect("stash_type", 1);
  const Value start = op[0].reshaped({}), step = op[2].reshaped({});
  const Value places = counting(length_of_range(start, op[1].reshaped({}), step));
  const DType wide = is_integer(start.dtype())                  ? i64
                     : can_precompute({places, start, step}, 0) ? f64
                                                                : widened(start).dtype();
  const Value steps =
      step.uniform() == 1 ? places.cast(wide) : mul(places.cast(wide), step.cast(wide));
  return (start.uniform() == 0 ? steps : add(steps, start.cast(wide))).cast(start.dtype());
}

Value pad(Operation& op) {
  const std::vector<std::string> modes = {"constant", "edge", "reflect", "wrap"};
  const std::string& mode = modes[parse_choice("mode", op.text("mode", "constant"), modes)];
  Value x = op[0];
  const Value fill = op.has(2) ? op[2] : number_like(x, op.real("value", 0));
  const Dims pads = op.sizes("pads", 1);
  const Shape axes = op.integers("axes", 3, axes_between(0, x.rank()));
  if (pads.size() != 2 * axes.size())
    fail("pads has {} values, expected {}", pads.size(), 2 * axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = axis_of(axes[i], x.rank());
    const Dim &before = pads[i], &after = pads[axes.size() + i];
    if (mode == "constant") {
      x = padded(x, axis, before, after, fill);
      continue;
    }
    const Dim front = max(before, 0), back = max(after, 0);
    x = padded(x, axis, before - front, after - back, fill);
    const Dim n = x.dim(axis);
    const auto border = [&](const Dim& first, const Dim& width, const Dim& edge) {
      if (width != 0 && !require_at_most(1, n))
        fail("an empty axis can only be padded with a constant");
      const Value at = add(counting(width), size_value(first)), last = size_value(n - 1);
      if (mode == "edge") return taken(x, axis, size_value(edge).broadcast({width}));
      if (mode == "wrap") return taken(x, axis, compute("Mod", {at, size_value(max(n, 1))}));
      return taken(
          x, axis,
          sub(last,
              compute("Abs", {sub(compute("Mod", {at, size_value(max(2 * (n - 1), 1))}), last)})));
    };
    x = concatenated({border(-front, front, 0), x, border(n, back, n - 1)}, axis);
  }
  return x;
}

Value center_crop_pad(Operation& op) {
  Value x = op[0];
  const Dims shape = op.sizes("shape", 1);
  const Shape axes = op.integers("axes", axes_between(0, x.rank()));
  if (shape.size() != axes.size())
    fail("shape has {} values, expected {}", shape.size(), axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = axis_of(axes[i], x.rank());
    const Dim more = shape[i] - x.dim(axis), before = (max(more, 0) / 2) - (max(-more, 0) / 2);
    x = padded(x, axis, before, more - before, number_like(x, 0));
  }
  return x;
}

Value triangle(Operation& op) {
  const bool upper = op.integer("upper", 1) != 0;
  const Value x = op[0], zero = number_like(x, 0), far = size_value(runtime::kMaxExtent);
  const Value k =
      op.has(1) ? between(op[1].reshaped({}), compute("Neg", {far}), far) : size_value(0);
  const Value below = lower_triangle(x.dim(-2), x.dim(-1), upper ? sub(k, size_value(1)) : k);
  return where(below, upper ? zero : x, upper ? x : zero);
}

Value eye_like(Operation& op) {
  expect_rank("input", op[0], 2, 2);
  const Value rows = add(unsqueezed(counting(op[0].dim(0)), 1), size_value(op.integer("k", 0)));
  return equal(rows, counting(op[0].dim(1)))
      .cast(op.has("dtype") ? from_onnx(op.integer("dtype")) : op[0].dtype());
}

Value one_hot(Operation& op) {
  const int rank = op[0].rank() + 1, axis = axis_of(op.integer("axis", -1), rank);
  const Dim depth = read_sizes(op[1].reshaped({}).cast(i64))[0];
  if (!require_at_most(0, depth)) fail("depth is {}", depth.text());
  const Value given = unsqueezed(op[0].cast(i64), axis);
  const Value ids = op.opset < 11
                        ? given
                        : where(less(given, size_value(0)), add(given, size_value(depth)), given);
  return where(equal(ids, along_axis(counting(depth), axis, rank)), selected(op[2], 0, 1),
               selected(op[2], 0, 0));
}

void define_assembly(Definitions& d) {
  d["Constant"] = [](Operation& op) {
    if (op.has("value_float")) return constant(f32, {}, {op.real("value_float")});
    if (op.has("value_floats")) return list_of(f32, op.reals("value_floats"));
    if (op.has("value_string") || op.has("value_strings"))
      throw Unsupported("a constant of strings");
    if (!op.has("value_int") && !op.has("value_ints")) return op.tensor("value");
    if (op.has("value_int")) return integer_constant({}, op.exact_integers("value_int"));
    const Shape list = op.exact_integers("value_ints");
    return integer_constant({std::ssize(list)}, list);
  };
  d["ConstantOfShape"] = [](Operation& op) {
    const Value fill = op.has("value") ? op.tensor("value") : constant(f32, {}, {0});
    const Dims shape = op.sizes("shape", 0);
    for (const Dim& size : shape) require_at_most(0, size);
    return fill.reshaped({}).broadcast(shape);
  };
  d["Size"] = [](Operation& op) { return size_value(elements_in(op[0])); };
  d["Concat"] = [](Operation& op) {
    return expect_one_type(op.all_inputs()), concatenated(op.all_inputs(), op.integer("axis"));
  };
  d.insert({{"Shape", shape_of},
            {"Range", range},
            {"Pad", pad},
            {"CenterCropPad", center_crop_pad},
            {"Trilu", triangle},
            {"EyeLike", eye_like},
            {"OneHot", one_hot}});
}

HALYARD_DEFINITIONS(define_assembly);

}  // namespace
}  // namespace halyard::graph::internal
