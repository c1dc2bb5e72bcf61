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

Value reshape(Operation& op) {
  Shape shape = op.integers("shape", 1);
  const bool copies_zeros = op.integer("allowzero", 0) == 0;
  for (int i = 0; i < std::ssize(shape); ++i) {
    if (shape[i] == 0 && copies_zeros) shape[i] = op[0].size(i);
  }
  if (const auto rest = std::ranges::find(shape, -1); rest != shape.end()) {
    *rest = 1;
    *rest = op[0].count() / std::max<int64_t>(count_of(shape), 1);
  }
  return op[0].reshaped(shape);
}

Value flatten(Operation& op) {
  const int64_t given = op.integer("axis", 1);
  const int axis = given == op[0].rank() ? op[0].rank() : axis_of(given, op[0].rank());
  const Shape shape = op[0].shape();
  return op[0].reshaped({count_of({shape.begin(), shape.begin() + axis}),
                         count_of({shape.begin() + axis, shape.end()})});
}

Value squeeze(Operation& op) {
  const bool all = !op.has("axes") && !op.has(1);
  const std::set<int> axes = distinct_axes(op.integers("axes", 1, Shape()), op[0].rank());
  Shape shape;
  for (int i = 0; i < op[0].rank(); ++i) {
    if (!(all ? op[0].size(i) == 1 : axes.contains(i))) shape.push_back(op[0].size(i));
  }
  return op[0].reshaped(shape);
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

Value slice(Operation& op) {
  const Shape starts = op.integers("starts", 1), ends = op.integers("ends", 2);
  Shape first(starts.size());
  std::iota(first.begin(), first.end(), 0);
  const Shape axes = op.integers("axes", 3, first),
              steps = op.integers("steps", 4, Shape(starts.size(), 1));
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size())
    fail("starts, ends, axes and steps have different lengths");
  Value x = op[0];
  distinct_axes(axes, x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = axis_of(axes[i], x.rank());
    const int64_t n = x.size(axis), step = steps[i], back = step < 0 ? 1 : 0;
    if (step == 0) fail("a step is 0");
    if (n == 0) continue;
    const auto place = [&](int64_t at, int64_t low) {
      return std::clamp(at < 0 ? at + n : at, low, n - back);
    };
    const int64_t start = place(starts[i], 0), span = place(ends[i], -back) - start;
    x = x.sliced(axis, start, std::max<int64_t>((span + step - (step < 0 ? -1 : 1)) / step, 0),
                 step);
  }
  return x;
}

Value split(Operation& op) {
  const int axis = axis_of(op.integer("axis", 0), op[0].rank());
  const int64_t n = op[0].size(axis), each = (n + op.outputs - 1) / op.outputs;
  op.expect("num_outputs", op.outputs);
  Shape even;
  for (int i = 0; i < op.outputs; ++i) even.push_back(std::clamp<int64_t>(n - (i * each), 0, each));
  const Shape sizes = op.integers("split", 1, even);
  std::vector<Value> parts;
  int64_t start = 0;
  for (const int64_t size : sizes) parts.push_back(op[0].sliced(axis, start, size)), start += size;
  if (start != n || parts.empty()) fail("the parts {} do not add up to {}", to_text(sizes), n);
  op.more.assign(parts.begin() + 1, parts.end());
  return parts[0];
}

Value repeat_axes(Value x, const Shape& times, bool each) {
  if (std::ssize(times) != x.rank())
    fail("{} does not have a number for each axis", to_text(times));
  for (int i = 0; i < x.rank(); ++i) x = repeated(x, i, times[i], each);
  return x;
}

Value resize(Operation& op) {
  const std::string from = op.text("coordinate_transformation_mode", "half_pixel");
  const std::string rounding = op.text("nearest_mode", "round_prefer_floor");
  const bool repeats =
      from == "asymmetric"
          ? rounding == "floor"
          : (from == "half_pixel" || from == "pytorch_half_pixel") && rounding.starts_with("round");
  // Only other modes use these.
  for (const char* name : {"cubic_coeff_a", "exclude_outside", "extrapolation_value", "antialias"})
    op.ignore(name);
  if (op.has(1)) op[1];
  if (op.opset < 11) fail("it is supported from opset 11 on");
  if (const std::string mode = op.text("mode", "nearest"); mode != "nearest")
    fail("its mode is {}, and only 'nearest' is supported", quote(mode));
  if (op.text("keep_aspect_ratio_policy", "stretch") != "stretch")
    fail("keeping the aspect ratio is not supported");
  if (!repeats) fail("{} with {} does more than repeat each element", quote(from), quote(rounding));
  Shape times = op.integers("scales", 2, Shape());
  const Shape sizes = op.integers("sizes", 3, Shape());
  for (int i = 0; i < std::ssize(sizes); ++i) {
    times.push_back(sizes[i] / std::max<int64_t>(op[0].size(i), 1));
    if (times.back() * op[0].size(i) != sizes[i])
      fail("{} is no multiple of {}", to_text(sizes), to_text(op[0].shape()));
  }
  return repeat_axes(op[0], times, true);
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
  const Shape s = op[0].shape();
  const int64_t depth = s[1] / b / b;
  const bool depth_first = parse_choice("mode", op.text("mode", "DCR"), {"DCR", "CRD"}) == 1;
  const Value blocks = depth_first ? op[0].reshaped({s[0], depth, b, b, s[2], s[3]})
                                   : op[0].reshaped({s[0], b, b, depth, s[2], s[3]}).moved(3, 1);
  return blocks.transposed({0, 1, 4, 2, 5, 3}).reshaped({s[0], depth, s[2] * b, s[3] * b});
}

Value space_to_depth(Operation& op) {
  const int64_t b = block_size(op);
  const Shape s = op[0].shape();
  const Value blocks = op[0].reshaped({s[0], s[1], s[2] / b, b, s[3] / b, b});
  return blocks.transposed({0, 3, 5, 1, 2, 4}).reshaped({s[0], s[1] * b * b, s[2] / b, s[3] / b});
}

void define_views(Definitions& d) {
  d["Identity"] = [](Operation& op) { return op[0]; };
  d["Dropout"] = [](Operation& op) {
    op.ignore("ratio"), op.ignore("seed");
    if (op.has(1)) op[1];
    if (op.has(2) && op[2].uniform() != 0) fail("training is not supported");
    return op[0];
  };
  d["Expand"] = [](Operation& op) {
    return op[0].broadcast(broadcast_shape(op[0].shape(), op.integers("shape", 1)));
  };
  d["Tile"] = [](Operation& op) { return repeat_axes(op[0], op.integers("repeats", 1), false); };
  d.insert({{"Reshape", reshape},
            {"Flatten", flatten},
            {"Squeeze", squeeze},
            {"Unsqueeze", unsqueeze},
            {"Transpose", transpose},
            {"Slice", slice},
            {"Split", split},
            {"Resize", resize},
            {"DepthToSpace", depth_to_space},
            {"SpaceToDepth", space_to_depth}});
}

HALYARD_DEFINITIONS(define_views);

}  // namespace
}  // namespace halyard::graph::internal
