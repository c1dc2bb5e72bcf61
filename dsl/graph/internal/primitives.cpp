#include "dsl/graph/internal/primitives.h"

#include <cstring>
#include <numeric>
#include <ranges>

#include "base/numbers.h"
#include "base/text.h"
#include "dsl/graph/internal/constants.h"
#include "dsl/graph/internal/scope.h"

namespace halyard::graph::internal {
namespace {

constexpr int64_t kLongestUnrolling = 4096;

void check_index(int64_t index, int64_t size) {
  if (index < 0 || index >= size) fail("the index {} is outside an axis of {}", index, size);
}

Value with_first_axis(const Value& x) {
  Dims shape = x.dims();
  shape.insert(shape.begin(), 1);
  return x.reshaped(shape);
}

Value element_of(const Value& x, int64_t i) {
  const Dims shape = x.dims();
  return x.sliced(0, i, 1).reshaped({shape.begin() + 1, shape.end()});
}

Value precompute_gather(const Value& table, const Value& index) {
  const Shape rows = integers_of(index);
  const int64_t count = table.size(0), size = runtime::bytes_of(table.dtype());
  const Value dense =
      table.layout().axes[0].size() <= 1
          ? table
          : graph::constant_from_bytes(table.dtype(), table.shape(), bytes_of(table));
  const int64_t step = count > 1 ? dense.layout().axes[0][0].stride.fixed() : 0;
  for (const int64_t row : rows) check_index(row, count);
  const char* from = dense.node().stored_bytes().data();
  std::string bytes(rows.size() * size, '\0');
  size_t done = 0;
  dense.sliced(0, 0, 1).layout().for_each_run(
      [&](int64_t position, int64_t length, int64_t stride) {
        for (int64_t i = 0; i < length; ++i, ++done)
          std::memcpy(&bytes[done * size],
                      from + ((position + (i * stride) + (rows[done] * step)) * size), size);
      });
  return graph::constant_from_bytes(table.dtype(), index.shape(), std::move(bytes));
}

Value folded(const std::string& kind, const Pointwise& merge, const Value& identity, const Value& x,
             bool scans) {
  Dims shape = x.dims();
  if (!scans) shape[axis_of(-1, x.rank())] = 1;
  if (x.dim(-1) == 0) return identity.broadcast(shape);
  if (x.dim(-1) == 1 || product_of(shape) == 0) return x.sliced(-1, 0, shape.back());
  if (x.node().kind == kSizes && x.rank() == 1 && !scans && x.dims().is_fixed()) {
    Value total = x.sliced(0, 0, 1);
    for (int64_t i = 1; i < x.size(0); ++i)
      total = add_pointwise(kind, merge, x.dtype(), {total, x.sliced(0, i, 1)});
    if (total.node().is_source()) return total;
  }
  if (!can_precompute({x}, elements_in(x)))
    return add_node({.kind = kind,
                     .dtype = x.dtype(),
                     .shape = shape,
                     .inputs = {x},
                     .attributes = {{"identity", identity}, {"scans", scans}},
                     .merge = &merge});
  const std::string elements = bytes_of(x);
  const int64_t size = runtime::bytes_of(x.dtype()), n = x.size(-1);
  std::string bytes(count_of(shape.fixed()) * size, '\0');
  Accumulator total(x.dtype(), merge);
  for (int64_t i = 0; i * size < std::ssize(elements); ++i) {
    i % n == 0 ? total.start(&elements[i * size]) : total.add(&elements[i * size]);
    if (scans || i % n == n - 1) total.store(&bytes[(scans ? i : i / n) * size]);
  }
  return graph::constant_from_bytes(x.dtype(), shape.fixed(), std::move(bytes));
}

}  // namespace

Value counting(const Dim& n) {
  if (!can_precompute({}, n)) {
    if (n.known()) fail("it would have {} elements, and may have at most 2^26", n.fixed());
    return add_node({kRange, i64, {n}});
  }
  Shape numbers(count_of({n.fixed()}));
  std::iota(numbers.begin(), numbers.end(), 0);
  return integer_constant({n.fixed()}, numbers);
}

Value concatenated(std::vector<Value> parts, int64_t along) {
  const int axis = axis_of(along, parts[0].rank());
  const DType dtype = parts[0].dtype();
  Dims shape = parts[0].dims();
  Dim total = 0;
  for (Value& part : parts) {
    const Dims own = part.dims();
    bool fits = part.dtype() == dtype && own.size() == shape.size();
    for (int i = 0; fits && i < part.rank(); ++i) fits = i == axis || unify(own[i], shape[i]);
    if (!fits)
      fail("{} and {} cannot be joined along axis {}", type_text(parts[0]), type_text(part), axis);
    total += shape[axis] = own[axis];
    part = part.broadcast(shape);
  }
  shape[axis] = total;
  std::erase_if(parts, [](const Value& part) { return elements_in(part) == 0; });
  if (parts.size() == 1) return parts[0];
  Dims axis_first = shape, sizes;
  std::rotate(axis_first.begin(), axis_first.begin() + axis, axis_first.begin() + axis + 1);
  if (can_precompute(parts, product_of(shape))) {
    std::string bytes;
    for (const Value& part : parts) bytes += bytes_of(part.moved(axis, 0));
    return graph::constant_from_bytes(dtype, axis_first.fixed(), std::move(bytes)).moved(0, axis);
  }
  for (const Value& part : parts) {
    const auto own = known_sizes(part.moved(axis, 0));
    if (!own || sizes.size() > 64)
      return add_node({"Concat", dtype, shape, parts, {{"axis", axis}}});
    sizes.insert(sizes.end(), own->begin(), own->end());
  }
  if (parts.empty()) return graph::constant(dtype, {}, {0}).broadcast(shape);
  return sizes_value(axis_first, sizes, dtype).moved(0, axis);
}

Value gathered(const Value& table, const Value& index) {
  const Dims all = table.dims();
  const Dims shape = broadcast_shape({all.begin() + 1, all.end()}, index.dims());
  if (product_of(shape) == 0) return graph::constant(table.dtype(), {}, {0}).broadcast(shape);
  if (all[0] == 0) fail("it takes elements from an axis that has none");
  Dims wide = shape;
  wide.push_back(all[0]);
  const Value rows = table.moved(0, -1).broadcast(wide).moved(-1, 0), ids = index.broadcast(shape);
  if (can_precompute({table, index}, product_of(shape))) return precompute_gather(rows, ids);
  if (const auto sizes = known_sizes(table);
      sizes && table.rank() == 1 && can_precompute({index}, 0) && known_sizes(ids)) {
    Dims picked;
    for (const int64_t i : integers_of(ids))
      check_index(i, std::ssize(*sizes)), picked.push_back((*sizes)[i]);
    return sizes_value(shape, picked, table.dtype());
  }
  return add_node({kGather, table.dtype(), shape, {rows, ids}});
}

Value reduced(const std::string& kind, const Pointwise& merge, const Value& identity,
              const Value& x) {
  return folded(kind, merge, identity, x, false);
}

Value scanned(const std::string& kind, const Pointwise& merge, const Value& identity,
              const Value& x) {
  return folded(kind, merge, identity, x, true);
}

Value scattered(const Value& data, const Value& index, const Value& updates, const Pointwise* merge,
                const std::optional<Value>& identity) {
  const Dims shape = {data.dim(0), updates.dim(1), data.dim(2)};
  const Value ids = index.broadcast(shape), values = updates.broadcast(shape);
  if (product_of(shape) == 0) return data;
  if (!can_precompute({data, ids, values}, max(elements_in(data), product_of(shape)))) {
    Attributes attributes;
    if (identity) attributes.emplace("neutral", *identity);
    return add_node({.kind = "Scatter",
                     .dtype = data.dtype(),
                     .shape = data.dims(),
                     .inputs = {data, ids, values},
                     .attributes = attributes,
                     .merge = merge});
  }
  std::string bytes = bytes_of(data);
  const std::string elements = bytes_of(values);
  const int64_t size = runtime::bytes_of(data.dtype()), rows = data.size(1), count = ids.size(1),
                inner = data.size(2);
  for (int64_t at = 0; const int64_t row : integers_of(ids)) {
    check_index(row, rows);
    char* to = &bytes[((((at / inner / count * rows) + row) * inner) + (at % inner)) * size];
    const char* from = &elements[at++ * size];
    if (merge == nullptr) {
      std::memcpy(to, from, size);
    } else {
      Accumulator total(data.dtype(), *merge);
      total.start(to), total.add(from), total.store(to);
    }
  }
  return graph::constant_from_bytes(data.dtype(), data.shape(), std::move(bytes));
}

Value recurrence(const std::vector<Value>& initial, const std::vector<Value>& sequences,
                 const Step& step) {
  const Dim steps = sequences[0].dim(0);
  if (!require_at_most(1, steps)) fail("its sequence is empty");
  const auto stacked = [](std::vector<Value> parts) {
    std::ranges::transform(parts, parts.begin(), with_first_axis);
    return concatenated(parts, 0);
  };
  if (can_precompute(initial, 0) && can_precompute(sequences, 0) &&
      steps.fixed() <= kLongestUnrolling) {
    std::vector<Value> states = initial, all = {stacked(states)};
    for (int64_t t = 0; t < steps.fixed(); ++t) {
      std::vector<Value> elements;
      for (const Value& sequence : sequences) elements.push_back(element_of(sequence, t));
      all.push_back(stacked(states = step(states, elements)));
    }
    return stacked(all);
  }

  Node node{.kind = kRecurrence,
            .dtype = initial[0].dtype(),
            .shape = initial[0].dims(),
            .inputs = initial};
  node.shape.insert(node.shape.begin(), {steps + 1, std::ssize(initial)});
  for (const Value& x : std::array{initial, sequences} | std::views::join) {
    if (!node.symbols) node.symbols = x.node().symbols ? x.node().symbols : symbols_in(x.layout());
  }
  if (!node.symbols)
    fail("it has more than {} steps, and all of its inputs are constant", kLongestUnrolling);
  // The body has no readings of its own, and must not keep those of the graph alive.
  Graph body(std::make_shared<Scope>(Scope{node.symbols, {}, {}, {}}));
  const auto add_input = [&](DType dtype, const Dims& shape) {
    return body.input(fmt::format("x{}", body.inputs().size()), dtype, shape);
  };
  std::vector<Value> states, elements;
  for (const Value& state : initial) states.push_back(add_input(state.dtype(), state.dims()));
  for (const Value& sequence : sequences) {
    const Dims shape = sequence.dims();
    const bool is_weight = sequence.is_constant() && unbroadcast(sequence).dim(0) == 1;
    elements.push_back(is_weight ? element_of(sequence, 0)
                                 : add_input(sequence.dtype(), {shape.begin() + 1, shape.end()}));
    if (!is_weight) node.inputs.push_back(sequence);
  }
  for (const Value& next : step(states, elements))
    body.output(fmt::format("state {}", body.outputs().size()), next.broadcast(states[0].dims()));
  node.body = std::make_shared<Graph>(body);
  return add_node(std::move(node));
}

}  // namespace halyard::graph::internal
