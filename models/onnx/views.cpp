// The operators that only rearrange elements, and so make no node.
#include <numeric>

#include "models/onnx/definitions.h"

namespace halyard::graph::internal {
namespace {

// In ascending order, and none twice.
std::set<int> distinct_axes(const Shape& axes, int rank) {
  std::set<int> distinct;
  for (const int64_t axis : axes) {
    if (!distinct.insert(axis_of(axis, rank)).second)
      fail("the axes {} have one twice", to_text(axes));
  }
  return distinct;
}

// Where a tensor gives the shape, any of its sizes may turn out to be 0 or -1.
Dims resolve_any(Dims shape, const Value& x, bool copies_zeros) {
  Dim others = 1, unknown = 0;
  for (int i = 0; Dim& size : shape) {
    require_at_most(-1, size);
    if (copies_zeros && i < x.rank()) size = max(size, is_equal(size, 0) * (x.dim(i) + 1) - 1);
    others = max(others * max(size, -size), 0), unknown += is_less(size, 0), ++i;
  }
  require_at_most(unknown, 1);
  for (Dim& size : shape) size = max(size, is_less(size, 0) * (elements_in(x) / max(others, 1)));
  return shape;
}

Value reshape(Operation& op) {
  const Value x = op[0];
  Dims shape = op.sizes("shape", 1);
  const bool copies_zeros = op.integer("allowzero", 0) == 0;
  if (std::ranges::any_of(shape, has_any_sign))
    return x.reshaped(resolve_any(shape, x, copies_zeros));
  for (int i = 0; copies_zeros && i < std::ssize(shape); ++i) {
    if (shape[i] == 0) shape[i] = x.dim(i);
  }
  if (const auto rest = std::ranges::find(shape, Dim(-1)); rest != shape.end()) {
    *rest = 1;
    const Dim others = product_of(shape);
    *rest = others == 0 ? 0 : elements_in(x) / others;
  }
  return x.reshaped(shape);
}

Value flatten(Operation& op) {
  const Value x = op[0];
  const int64_t given = op.integer("axis", 1);
  const int axis = given == x.rank() ? x.rank() : axis_of(given, x.rank());
  return x.reshaped(
      {product_of(dims_between(x, 0, axis)), product_of(dims_between(x, axis, x.rank()))});
}

Value squeeze(Operation& op) {
  const Value x = op[0];
  const bool all = !op.has("axes") && !op.has(1);
  const std::set<int> axes = distinct_axes(op.integers("axes", 1, Shape()), x.rank());
  Dims shape;
  for (int i = 0; i < x.rank(); ++i) {
    // The rank cannot depend on a run.
    if (all && !x.dim(i).known()) require_at_most(is_equal(x.dim(i), 1), 0);
    if (axes.contains(i)) unify(x.dim(i), 1);
    if (!(all ? x.dim(i) == 1 : axes.contains(i))) shape.push_back(x.dim(i));
  }
  return x.reshaped(shape);
}

Value unsqueeze(Operation& op) {
  const Shape axes = op.integers("axes", 1);
  Value x = op[0];
  for (const int axis : distinct_axes(axes, x.rank() + static_cast<int>(axes.size())))
    x = unsqueezed(x, axis);
  return x;
}

Value transpose(Operation& op) {
  Shape reversed(op[0].rank());
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  return op[0].transposed(op.integers("perm", reversed));
}

// An end of a slice, from `low` to n + `high`.
Dim place_in(const Dim& n, const Dim& at, int64_t low, int64_t high) {
  if (at.lowest() > runtime::kMaxExtent) return n + high;
  if (at.highest() < -runtime::kMaxExtent) return min(low, n + high);
  // One that counts a single element in, as in x[-1:], is meant for an axis that has one.
  if (!n.known() && (at == 1 || at == -1)) require_at_most(1, n);
  // One such as `length - 1` is meant to have the sign that it has at usual sizes, which a run
  // checks.
  if (!has_any_sign(at))
    at.lowest() >= 0 || (at.highest() >= 0 && typical(at) >= 0) ? require_at_most(0, at)
                                                                : require_at_most(at, -1);
  const Dim is_negative = has_any_sign(at) ? is_less(at, 0) : proves_at_most(0, at) ? 0 : 1;
  return min(max(at + (is_negative * n), low), n + high);
}

Value slice(Operation& op) {
  const Dims starts = op.sizes("starts", 1), ends = op.sizes("ends", 2);
  const Shape axes = op.integers("axes", 3, axes_between(0, static_cast<int>(starts.size()))),
              steps = op.integers("steps", 4, Shape(starts.size(), 1));
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size())
    fail("starts, ends, axes and steps have different lengths");
  Value x = op[0];
  distinct_axes(axes, x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = axis_of(axes[i], x.rank());
    const int64_t step = std::clamp(steps[i], -runtime::kMaxExtent, runtime::kMaxExtent),
                  back = step < 0 ? -1 : 0;
    if (step == 0) fail("a step is 0");
    const Dim start = place_in(x.dim(axis), starts[i], 0, back),
              end = place_in(x.dim(axis), ends[i], back, back);
    x = x.sliced(axis, start, max(-((start - end) / step), 0), step);
  }
  return x;
}

Value split(Operation& op) {
  const int axis = axis_of(op.integer("axis", 0), op[0].rank());
  const Dim n = op[0].dim(axis), each = (n + op.outputs - 1) / op.outputs;
  op.expect("num_outputs", op.outputs);
  Dims even;
  for (int i = 0; i < op.outputs; ++i)
    even.push_back(n.known()            ? min(max(n - (i * each), 0), each)
                   : i + 1 < op.outputs ? each
                                        : n - (i * each));
  const Dims sizes = op.sizes("split", 1, even);
  std::vector<Value> parts;
  Dim start = 0;
  for (const Dim& size : sizes) parts.push_back(op[0].sliced(axis, start, size)), start += size;
  if (!unify(start, n) || parts.empty())
    fail("the parts {} do not add up to {}", to_text(sizes), n.text());
  op.more.assign(parts.begin() + 1, parts.end());
  return parts[0];
}

Value tile(Operation& op) {
  Value x = op[0];
  const Dims times = op.sizes("repeats", 1);
  if (std::ssize(times) != x.rank())
    fail("{} does not have a number for each axis", to_text(times));
  for (int i = 0; i < x.rank(); ++i) x = repeated(x, i, times[i], false);
  return x;
}

Value expand(Operation& op) {
  Value x = op[0];
  Dims shape = op.sizes("shape", 1);
  for (int i = 1; i <= std::ssize(shape); ++i) {
    Dim& size = shape.end()[-i];
    if (!require_at_most(0, size)) fail("the shape {} has a negative size", to_text(shape));
    // A size that a tensor gives may be 1.
    if (i <= x.rank() && x.dim(-i).known().value_or(1) != 1 && !size.known() &&
        op[1].node().kind == kInput)
      unify(max(size, is_equal(size, 1) * x.dim(-i)), x.dim(-i)), size = 1;
  }
  // One value, such as a timestep, may serve a whole batch.
  if (x.rank() == std::ssize(shape) && x.rank() > 0 && !x.dim(0).known() && !shape[0].known() &&
      x.dim(0) != shape[0] && x.layout().axes[0].size() == 1) {
    const Dim is_one = is_equal(x.dim(0), 1);
    require_at_most(1 - is_one, is_equal(x.dim(0), shape[0]));
    Layout layout = x.layout();
    layout.axes[0] = {{shape[0], layout.axes[0][0].stride * (1 - is_one)}};
    x = x.with_layout(layout);
  }
  return x.broadcast(broadcast_shape(x.dims(), shape));
}

// A reshape refuses one that does not divide.
int64_t block_size(Operation& op) {
  expect_rank("input", op[0], 4, 4);
  const int64_t block = op.integer("blocksize");
  if (block < 1 || block > 1024) fail("blocksize is {}, and may be from 1 to 1024", block);
  return block;
}

Value depth_to_space(Operation& op) {
  const int64_t b = block_size(op);
  const Dims s = op[0].dims();
  const Dim depth = s[1] / b / b;
  const bool depth_first = parse_choice("mode", op.text("mode", "DCR"), {"DCR", "CRD"}) == 1;
  const Value blocks = depth_first ? op[0].reshaped({s[0], depth, b, b, s[2], s[3]})
                                   : op[0].reshaped({s[0], b, b, depth, s[2], s[3]}).moved(3, 1);
  return blocks.transposed({0, 1, 4, 2, 5, 3}).reshaped({s[0], depth, s[2] * b, s[3] * b});
}

Value space_to_depth(Operation& op) {
  const int64_t b = block_size(op);
  const Dims s = op[0].dims();
  const Value blocks = op[0].reshaped({s[0], s[1], s[2] / b, b, s[3] / b, b});
  const bool depth_first = parse_choice("mode", op.text("mode", "DCR"), {"DCR", "CRD"}) == 1;
  return blocks.transposed(depth_first ? Shape{0, 1, 3, 5, 2, 4} : Shape{0, 3, 5, 1, 2, 4})
      .reshaped({s[0], s[1] * b * b, s[2] / b, s[3] / b});
}

void define_views(Definitions& d) {
  d["Identity"] = [](Operation& op) { return op[0]; };
  d["Dropout"] = [](Operation& op) {
    op.ignore("ratio"), op.ignore("seed");
    op.ignore(1);
    if (op.has(2) && op[2].uniform() != 0 && (!op.has(1) || op[1].uniform() != 0))
      throw Unsupported("training");
    // Before version 12, its mask was only for training.
    if (op.opset >= 12) op.more = {constant(boolean, {}, {1}).broadcast(op[0].dims())};
    return op[0];
  };
  d.insert({{"Reshape", reshape},
            {"Flatten", flatten},
            {"Squeeze", squeeze},
            {"Unsqueeze", unsqueeze},
            {"Transpose", transpose},
            {"Slice", slice},
            {"Split", split},
            {"Expand", expand},
            {"Tile", tile},
            {"DepthToSpace", depth_to_space},
            {"SpaceToDepth", space_to_depth}});
}

HALYARD_DEFINITIONS(define_views);

}  // namespace
}  // namespace halyard::graph::internal
