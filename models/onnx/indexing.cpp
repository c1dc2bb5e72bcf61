// The operators that read or write at indices, and those that find indices.
#include <cmath>

#include "models/onnx/functions.h"

namespace halyard::graph::internal {
namespace {

// ONNX counts a negative index from the end. One that is out of range stays as it is, for the
// message.
Value from_start(const Value& given, const Dim& size) {
  if (!is_integer(given.dtype()) || given.dtype() == boolean)
    fail("the indices are {}", type_text(given));
  Value ids = given.cast(i64);
  const Value zero = size_value(0);
  const auto affine = as_affine(ids);
  const auto range = affine ? affine->range(ids.dims()) : std::nullopt;
  // One such as `length - 1` is meant not to be negative, which a run then checks.
  if (range && (proves_at_most(0, range->front()) ||
                (!range->front().known() && typical(range->front()) >= 0)))
    return ids;
  if (range && range->back().highest() < 0) return add(ids, size_value(size));
  const Value shifted = add(ids, size_value(size));
  return where(node_of("And", {less(ids, zero), compute("LessOrEqual", {zero, shifted})}), shifted,
               ids);
}

// x[ids[0], ids[1], ...] as a view, if the indices only count. They have one shape.
std::optional<Value> as_view(const Value& x, const std::vector<Value>& ids) {
  const Dims shape = ids[0].dims(), all = *Layout::dense(x.dims()).strides();
  if (product_of(shape) == 0) return {};
  Affine place{0, Dims(shape.size(), 0)};
  for (int axis = 0; const Value& id : ids) {
    const auto affine = as_affine(id);
    const auto range = affine ? affine->range(shape) : std::nullopt;
    if (!range) return {};
    if (!require_at_most(0, range->front()) || !require_at_most(range->back() + 1, x.dim(axis)))
      fail("the index {} is outside an axis of {}",
           (range->front().lowest() < 0 ? range->front() : range->back()).text(),
           x.dim(axis).text());
    const bool is_plain = x.layout().axes[axis].size() <= 1;
    if (!is_plain && ids.size() > 1) return {};
    const Dim stride = is_plain ? Layout{{x.layout().axes[axis]}}.strides()->front() : all[axis];
    place.offset += affine->offset * stride;
    for (size_t i = 0; i < shape.size(); ++i) place.strides[i] += affine->strides[i] * stride;
    if (!is_plain)
      return x.viewed(Layout::strided(shape + dims_between(x, 1, x.rank()),
                                      place.strides + Dims(all.begin() + 1, all.end()),
                                      place.offset));
    ++axis;
  }
  Layout layout = Layout::strided(shape, place.strides, x.layout().offset + place.offset);
  layout.axes.insert(layout.axes.end(), x.layout().axes.begin() + std::ssize(ids),
                     x.layout().axes.end());
  return x.with_layout(layout.simplified());
}

// One index for x's first few axes, as if they were one. It is -1 where any part is out of range.
Value flat_index(const Value& x, const std::vector<Value>& ids) {
  if (ids.size() == 1) return ids[0];
  Value flat = size_value(0), is_inside = constant(boolean, {}, {1});
  for (int axis = 0; const Value& id : ids) {
    const Value size = size_value(x.dim(axis++));
    flat = add(mul(flat, size), id);
    is_inside = compute(
        "And", {is_inside,
                compute("And", {compute("GreaterOrEqual", {id, size_value(0)}), less(id, size)})});
  }
  return where(is_inside, flat, size_value(-1));
}

// The coordinates that lie along the last axis of `ids`, for x's axes from `first` on.
std::vector<Value> coordinates_in(const Value& ids, const Value& x, int first) {
  expect_rank("indices", ids, first + 1, runtime::kMaxRank);
  const int64_t count = ids.size(-1);
  if (count < 1 || first + count > x.rank())
    fail("{} cannot index {}", to_text(ids.dims()), to_text(x.dims()));
  const Node& node = ids.node();
  // Exporters stack them just for this.
  const bool is_stacked = node.kind == "Concat" && ids.is_whole() &&
                          std::ssize(node.inputs) == count &&
                          node.integers("axis")[0] == ids.rank() - 1;
  std::vector<Value> all;
  for (int i = 0; i < count; ++i)
    all.push_back(from_start(is_stacked ? selected(node.inputs[i], -1, 0) : selected(ids, -1, i),
                             x.dim(first + i)));
  return all;
}

Value looked_up(const Value& x, const std::vector<Value>& ids) {
  if (const auto view = as_view(x, ids)) return *view;
  const int count = static_cast<int>(ids.size());
  const Dims inner = dims_between(x, count, x.rank()), outer = ids[0].dims();
  const Value table =
      x.reshaped(Dims{product_of(dims_between(x, 0, count))} + Dims(outer.size(), 1) + inner);
  return gathered(table, flat_index(x, ids).reshaped(outer + Dims(inner.size(), 1)));
}

Value gather_nd(Operation& op) {
  const int batch =
      static_cast<int>(std::clamp<int64_t>(op.integer("batch_dims", 0), 0, runtime::kMaxRank));
  std::vector<Value> ids = coordinates_in(op[1], op[0], batch);
  const Dims shape = ids[0].dims();
  for (int i = 0; i < batch; ++i)
    ids.insert(ids.begin() + i,
               along_axis(counting(op[0].dim(i)), i, ids[0].rank()).broadcast(shape));
  return looked_up(op[0], ids);
}

// With x cut to the shape of the indices along its other axes.
Value fitted_to(Value x, const Value& ids, int axis) {
  expect_rank("indices", ids, x.rank(), x.rank());
  for (int i = 0; i < x.rank(); ++i) x = i == axis ? x : x.sliced(i, 0, ids.dim(i));
  return x;
}

Value taken_along(const Value& x, int axis, const Value& ids) {
  return gathered(unsqueezed(fitted_to(x, ids, axis).moved(axis, 0), axis + 1), ids);
}

// Each tensor is [A, K, I], as for scattered().
Value scatter(Operation& op, const Value& data, const Value& ids, const Value& updates) {
  expect_one_type({data, updates});
  const int kind =
      parse_choice("reduction", op.text("reduction", "none"), {"none", "add", "mul", "max", "min"});
  if (kind == 0) return scattered(data, ids, updates);
  const std::array<std::pair<const char*, double>, 4> merges = {
      {{"Add", 0}, {"Mul", 1}, {"Max", -INFINITY}, {"Min", INFINITY}}};
  const auto& [name, identity] = merges[kind - 1];
  return scattered(data, ids, updates, &function_of(name),
                   number_like(data, data.dtype() == boolean && identity < 0 ? 0 : identity));
}

Value scatter_nd(Operation& op) {
  const Value x = op[0];
  const std::vector<Value> ids = coordinates_in(op[1], x, 0);
  const int count = static_cast<int>(ids.size());
  const Dims inner = dims_between(x, count, x.rank());
  expect_shape("updates", op[2], ids[0].dims() + inner);
  const Dim updates = elements_in(ids[0]);
  return scatter(op, x.reshaped({1, product_of(dims_between(x, 0, count)), product_of(inner)}),
                 flat_index(x, ids).reshaped({1, updates, 1}),
                 op[2].reshaped({1, updates, product_of(inner)}))
      .reshaped(x.dims());
}

Value scatter_elements(Operation& op) {
  const Value x = op[0];
  const int axis = axis_of(op.integer("axis", 0), x.rank());
  const Value ids = from_start(op[1], x.dim(axis));
  expect_shape("updates", op[2], ids.dims());
  if (fitted_to(x, ids, axis).dims() == x.dims()) {
    const auto in_three = [&](const Value& v) {
      return v.reshaped({product_of(dims_between(v, 0, axis)), v.dim(axis),
                         product_of(dims_between(v, axis + 1, v.rank()))});
    };
    return scatter(op, in_three(x), in_three(ids), in_three(op[2])).reshaped(x.dims());
  }
  std::vector<Value> all;
  for (int i = 0; i < x.rank(); ++i)
    all.push_back(i == axis ? ids : along_axis(counting(ids.dim(i)), i, x.rank()));
  const auto in_line = [](const Value& v) { return v.reshaped({1, elements_in(v), 1}); };
  return scatter(op, in_line(x), in_line(flat_index(x, all).broadcast(ids.dims())), in_line(op[2]))
      .reshaped(x.dims());
}

// The positions of a vector's true elements. Each goes to its rank among them, and the rest fill
// the places from the end.
Value true_positions(const Value& truths) {
  const Dim n = truths.dim(0);
  const Value ones = truths.cast(i64);
  const Dim count = read_count(sum_of(ones), n);
  const Value ranks = sub(compute("CumSum", {ones, size_value(0)}), ones);
  const Value places =
      where(truths, ranks, add(sub(size_value(n - 1), counting(n)), ranks)).reshaped({1, n, 1});
  return scattered(size_value(0).broadcast({1, n, 1}), places, counting(n).reshaped({1, n, 1}))
      .reshaped({n})
      .sliced(0, 0, count);
}

Value non_zero(Operation& op) {
  const Value x = op[0], flat = true_positions(flattened(x.cast(boolean), 0));
  std::vector<Value> rows = {size_value(0).broadcast({0, flat.dim(0)})};
  for (int i = 0; i < x.rank(); ++i) {
    const Dim inner = product_of(dims_between(x, i + 1, x.rank()));
    const Value above = inner == 1 ? flat : div(flat, size_value(max(inner, 1)));
    rows.push_back(unsqueezed(x.dim(i) == 1 ? size_value(0).broadcast(flat.dims())
                              : i == 0      ? above
                                            : compute("Mod", {above, size_value(max(x.dim(i), 1))}),
                              0));
  }
  return concatenated(rows, 0);
}

Value compress(Operation& op) {
  const Value x = op.has("axis") ? op[0] : flattened(op[0], 0);
  const int axis = axis_of(op.integer("axis", 0), x.rank());
  expect_rank("condition", op[1], 1, 1);
  return taken(x, axis, true_positions(op[1].sliced(0, 0, min(op[1].dim(0), x.dim(axis)))));
}

// An element's place is the number of those that go before it.
Value order_by_counting(const Value& x, bool largest) {
  const Dim n = x.dim(-1), rows = product_of(dims_between(x, 0, x.rank() - 1));
  const Value own = x.reshaped({rows, n, 1}), other = x.reshaped({rows, 1, n});
  const auto beats = [&](const Value& a, const Value& b) {
    const Value is_number = compute("Not", {compute("IsNaN", {largest ? b : a})});
    return node_of(
        "And",
        {is_number, node_of("Not", {node_of("LessOrEqual", {largest ? a : b, largest ? b : a})})});
  };
  const Value is_first = less(counting(n), unsqueezed(counting(n), 1));
  const Value before = where(is_first, node_of("Not", {beats(own, other)}), beats(other, own));
  return scattered(size_value(0).broadcast({rows, n, 1}), sum_of(before.cast(i32)),
                   counting(n).reshaped({1, n, 1}))
      .reshaped(x.dims());
}

Value top_k(Operation& op) {
  op.ignore("sorted");
  const int axis = axis_of(op.integer("axis", -1), op[0].rank());
  const bool largest = op.integer("largest", 1) != 0;
  const Value x = op[0].moved(axis, -1);
  const Dims k = op.sizes("k", 1);
  if (k.size() != 1 || !require_at_most(0, k[0]) || !require_at_most(k[0], x.dim(-1)))
    fail("k is {}, expected one number from 0 to {}", to_text(k), x.dim(-1).text());
  const Value ids = has_kernels({x}) ? add_node({"TopK",
                                                 i64,
                                                 dims_between(x, 0, x.rank() - 1) + k,
                                                 {largest ? x : compute("Neg", {x})}})
                                     : order_by_counting(x, largest).sliced(-1, 0, k[0]);
  op.more = {ids.moved(-1, axis)};
  return taken_along(x, x.rank() - 1, ids).moved(-1, axis);
}

Value reverse_sequence(Operation& op) {
  const Value x = op[0];
  const int time = axis_of(op.integer("time_axis", 0), x.rank());
  const Value lengths = along_axis(op[1], axis_of(op.integer("batch_axis", 1), x.rank()), x.rank()),
              steps = along_axis(counting(x.dim(time)), time, x.rank());
  return taken_along(x, time,
                     where(less(steps, lengths), sub(sub(lengths, size_value(1)), steps), steps)
                         .broadcast(x.dims()));
}

// For a cache of fixed length.
Value tensor_scatter(Operation& op) {
  const Value cache = op[0], update = op[1];
  const int axis = axis_of(op.integer("axis", -2), cache.rank());
  const bool is_ring = parse_choice("mode", op.text("mode", "linear"), {"linear", "circular"}) == 1;
  Value places = along_axis(counting(update.dim(axis)), axis, cache.rank());
  if (op.has(2)) places = add(places, along_axis(op[2], 0, cache.rank()));
  if (is_ring) places = compute("Mod", {places, size_value(cache.dim(axis))});
  return compute("ScatterElements", {cache, places.broadcast(update.dims()), update},
                 {{"axis", axis}});
}

void define_indexing(Definitions& d) {
  d["Gather"] = [](Operation& op) {
    const int axis = axis_of(op.integer("axis", 0), op[0].rank());
    return taken(op[0], axis, from_start(op[1], op[0].dim(axis)));
  };
  d["GatherElements"] = [](Operation& op) {
    const int axis = axis_of(op.integer("axis", 0), op[0].rank());
    return taken_along(op[0], axis, from_start(op[1], op[0].dim(axis)));
  };
  d.insert({{"GatherND", gather_nd},
            {"ScatterND", scatter_nd},
            {"ScatterElements", scatter_elements},
            {"Scatter", scatter_elements},
            {"TensorScatter", tensor_scatter},
            {"NonZero", non_zero},
            {"Compress", compress},
            {"TopK", top_k},
            {"ReverseSequence", reverse_sequence}});
}

HALYARD_DEFINITIONS(define_indexing);

}  // namespace

Value taken(const Value& x, int axis, const Value& ids) {
  if (const auto view = as_view(x.moved(axis, 0), {ids})) {
    Value result = *view;
    for (int i = 0; i < axis; ++i) result = result.moved(ids.rank() + i, i);
    return result;
  }
  Value table = x.moved(axis, 0);
  for (int i = 0; i < ids.rank(); ++i) table = unsqueezed(table, axis + 1);
  return gathered(table, ids.reshaped(ids.dims() + Dims(x.rank() - axis - 1, 1)));
}

}  // namespace halyard::graph::internal
