// The operators that make constants, and that put tensors together.
#include <cmath>
#include <utility>

#include "models/onnx/definitions.h"

namespace halyard::graph::internal {
namespace {

Value list_of(DType dtype, const std::vector<double>& numbers) {
  return constant(dtype, {std::ssize(numbers)}, numbers);
}

Value shape_of(Operation& op) {
  op.result_type = kInt64;
  const int64_t rank = op[0].rank();
  const auto place = [&](int64_t at) {
    return std::clamp<int64_t>(at < 0 ? at + rank : at, 0, rank);
  };
  const int64_t start = place(op.integer("start", 0)), end = place(op.integer("end", rank));
  const Shape shape = op[0].shape();
  return list_of(i64, {shape.begin() + start, shape.begin() + std::max(start, end)});
}

Value whole_range(int64_t start, int64_t limit, int64_t step) {
  if (step == 0) fail("its step is 0");
  // Unsigned, since the distance may not fit otherwise.
  const auto distance = [](uint64_t from, uint64_t to) { return to - from; };
  const bool rises = step > 0, is_empty = rises ? limit <= start : start <= limit;
  const uint64_t span = rises ? distance(start, limit) : distance(limit, start);
  const uint64_t count = is_empty ? 0 : ((span - 1) / (rises ? step : distance(step, 0))) + 1;
  if (count >= 1 << 26) fail("it would have {} elements, and may have fewer than 2^26", count);
  Shape numbers;
  for (uint64_t i = 0; i < count; ++i) numbers.push_back(static_cast<int64_t>(start + (i * step)));
  return integer_constant({std::ssize(numbers)}, numbers);
}

Value range(Operation& op) {
  const auto number = [&](size_t i) {
    if (op[i].count() != 1 || !op[i].is_constant()) fail("input {} must be a constant number", i);
    return *op[i].uniform();
  };
  for (const size_t i : {0, 1, 2}) number(i);
  expect_one_type({op[0], op[1], op[2]});
  if (is_integer(op[0].dtype()))
    return whole_range(integers_of(op[0])[0], integers_of(op[1])[0], integers_of(op[2])[0]);
  op.expect("stash_type", 1);
  const double start = number(0), step = number(2), count = std::ceil((number(1) - start) / step);
  if (!(count < 1 << 26)) fail("it would have {} elements, and may have fewer than 2^26", count);
  std::vector<double> numbers;
  for (int i = 0; i < count; ++i) numbers.push_back(start + (i * step));
  return list_of(op[0].dtype(), numbers);
}

Value concat(std::vector<Value> parts, int64_t along) {
  expect_one_type(parts);
  const int axis = axis_of(along, parts[0].rank());
  const auto but_for_axis = [&](const Value& part) {
    Shape shape = part.shape();
    if (axis < part.rank()) shape[axis] = 0;
    return shape;
  };
  Shape shape = but_for_axis(parts[0]);
  for (const Value& part : parts) {
    if (but_for_axis(part) != but_for_axis(parts[0]))
      fail("{} and {} cannot be joined along axis {}", to_text(parts[0].shape()),
           to_text(part.shape()), axis);
    shape[axis] += part.size(axis);
  }
  const DType dtype = parts[0].dtype();
  std::erase_if(parts, [](const Value& part) { return part.count() == 0; });
  if (parts.size() == 1) return parts[0];
  if (!can_precompute(parts, count_of(shape)))
    return add_node({"Concat", dtype, shape, parts, {{"axis", axis}}});
  std::string bytes;
  for (const Value& part : parts) bytes += bytes_of(part.moved(axis, 0));
  std::rotate(shape.begin(), shape.begin() + axis, shape.begin() + axis + 1);
  return constant_from_bytes(dtype, shape, std::move(bytes)).moved(0, axis);
}

// Of a table's rows, for indices that are constant.
std::optional<Value> known_rows(const Value& table, const Value& ids) {
  Shape rows;
  for (const double id : ids.numbers()) {
    const auto count = static_cast<double>(table.size(0));
    if (id < -count || id >= count) fail("the index {} is outside an axis of {}", id, count);
    rows.push_back(static_cast<int64_t>(id < 0 ? id + count : id));
  }
  const int64_t step = rows.size() > 1 ? rows[1] - rows[0] : 1;
  if (std::ranges::adjacent_find(rows, [&](int64_t a, int64_t b) { return b - a != step; }) ==
      rows.end())
    return table.sliced(0, rows.empty() ? 0 : rows[0], std::ssize(rows), step);
  Shape shape = table.shape();
  shape[0] = std::ssize(rows);
  if (!can_precompute({table}, count_of(shape))) return {};
  std::string bytes;
  for (const int64_t row : rows) bytes += bytes_of(table.sliced(0, row, 1));
  return constant_from_bytes(table.dtype(), shape, std::move(bytes));
}

// The node takes rows of a matrix.
Value gather(Operation& op) {
  const int axis = axis_of(op.integer("axis", 0), op[0].rank());
  const Value table = op[0].moved(axis, 0), ids = op[1];
  if (!is_integer(ids.dtype())) fail("the indices are {}", type_text(ids));
  const Shape inner = table.shape();
  Shape shape = ids.shape();
  shape.insert(shape.end(), inner.begin() + 1, inner.end());
  std::optional<Value> rows = ids.is_constant() ? known_rows(table, ids) : std::nullopt;
  if (!rows) {
    expect_real(table);
    const Value matrix = flattened(table, 1);
    Shape flat = ids.shape();
    flat.push_back(matrix.size(1));
    rows = add_node({"Gather", table.dtype(), flat, {matrix, ids}});
  }
  Value result = rows->reshaped(shape);
  for (int i = 0; i < axis; ++i) result = result.moved(ids.rank() + i, i);
  return result;
}

Value pad(Operation& op) {
  const std::vector<std::string> modes = {"constant", "edge", "reflect"};
  const std::string& mode = modes[parse_choice("mode", op.text("mode", "constant"), modes)];
  const Value fill = op.has(2) ? op[2].reshaped({}) : number_like(op[0], op.real("value", 0));
  Value x = op[0];
  Shape all;
  for (int i = 0; i < x.rank(); ++i) all.push_back(i);
  const Shape pads = op.integers("pads", 1), axes = op.integers("axes", 3, all);
  if (pads.size() != 2 * axes.size())
    fail("pads has {} values, expected {}", pads.size(), 2 * axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = axis_of(axes[i], x.rank());
    const int64_t before = pads[i], after = pads[axes.size() + i],
                  cut = std::max<int64_t>(-before, 0);
    x = x.sliced(axis, cut, x.size(axis) - cut + std::min<int64_t>(after, 0));
    const auto border = [&](int64_t width, bool at_end) {
      Shape shape = x.shape();
      const int64_t last = std::exchange(shape[axis], std::max<int64_t>(width, 0)) - 1;
      if (mode == "constant" || width <= 0) return fill.broadcast(shape);
      if (mode == "edge") return x.sliced(axis, at_end ? last : 0, 1).broadcast(shape);
      return x.sliced(axis, at_end ? last - 1 : width, width, -1);
    };
    x = concat({border(before, false), x, border(after, true)}, axis);
  }
  return x;
}

Value triangle(Operation& op) {
  const Shape k = op.integers("k", 1, Shape{0});
  if (k.size() != 1) fail("k must be a number");
  const bool upper = op.integer("upper", 1) != 0;
  const Value x = op[0], zero = number_like(x, 0);
  const Value below = lower_triangle(x.size(-2), x.size(-1), upper ? k[0] - 1 : k[0]);
  return compute("Where", {below, upper ? zero : x, upper ? x : zero});
}

void define_assembly(Definitions& d) {
  d["Constant"] = [](Operation& op) {
    if (op.has("value_float")) return constant(f32, {}, {op.real("value_float")});
    if (op.has("value_floats")) return list_of(f32, op.reals("value_floats"));
    if (!op.has("value_int") && !op.has("value_ints")) return op.tensor("value");
    op.result_type = kInt64;
    if (op.has("value_int")) return integer_constant({}, op.exact_integers("value_int"));
    const Shape list = op.exact_integers("value_ints");
    return integer_constant({std::ssize(list)}, list);
  };
  d["ConstantOfShape"] = [](Operation& op) {
    const Value fill = op.has("value") ? op.tensor("value") : constant(f32, {}, {0});
    return fill.reshaped({}).broadcast(op.integers("shape", 0));
  };
  d["Size"] = [](Operation& op) {
    return op.result_type = kInt64, integer_constant({}, {op[0].count()});
  };
  d["Concat"] = [](Operation& op) { return concat(op.all_inputs(), op.integer("axis")); };
  d.insert({{"Shape", shape_of},
            {"Range", range},
            {"Gather", gather},
            {"Pad", pad},
            {"Trilu", triangle}});
}

HALYARD_DEFINITIONS(define_assembly);

}  // namespace
}  // namespace halyard::graph::internal
