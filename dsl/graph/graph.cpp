#include "dsl/graph/graph.h"

#include <numeric>

#include "base/numbers.h"
#include "base/text.h"
#include "dsl/graph/internal/constants.h"
#include "dsl/graph/internal/scope.h"

namespace halyard::graph {

using internal::axis_of;
using internal::count_of;
using internal::fail;
using internal::Layout;
using internal::product_of;
using internal::quote;
using internal::to_text;

const Layout& Value::layout() const {
  const internal::Symbols* symbols = node_->symbols.get();
  // A constant has the symbols of whatever it is broadcast to or sliced by.
  if (symbols == nullptr) symbols = internal::symbols_in(layout_).get();
  if (symbols != nullptr && symbols->rules().size() != rules_)
    layout_ = layout_.simplified(), rules_ = symbols->rules().size();
  return layout_;
}

DType Value::dtype() const { return node_->dtype; }

Dim Value::dim(int axis) const { return Layout{{layout().axes[axis_of(axis, rank())]}}.dims()[0]; }

int64_t Value::count() const { return count_of(shape()); }

Value Value::whole() const { return {node_, Layout::dense(node_->shape)}; }

bool Value::is_whole() const { return layout() == Layout::dense(node_->shape); }

Value Value::named(const std::string& name) const {
  if (node_->name.empty()) node_->name = name;
  return *this;
}

bool Value::is_constant() const {
  return node_->kind == internal::kConstant && internal::unbroadcast(*this).layout().is_fixed();
}

std::vector<double> Value::numbers() const {
  const std::string bytes = internal::bytes_of(*this);
  std::vector<double> numbers;
  for (size_t at = 0; at < bytes.size(); at += bytes_of(dtype()))
    numbers.push_back(internal::load_number(dtype(), &bytes[at]));
  return numbers;
}

std::optional<double> Value::uniform() const {
  const Value distinct = internal::unbroadcast(*this);
  if (!is_constant() || distinct.count() == 0 ||
      !internal::can_precompute({distinct}, distinct.count()))
    return {};
  const std::string bytes = internal::bytes_of(distinct);
  const size_t size = bytes_of(dtype());
  if (bytes.compare(size, bytes.size(), bytes, 0, bytes.size() - size) != 0) return {};
  return internal::load_number(dtype(), bytes.data());
}

Value Value::viewed(const Layout& view) const {
  if (const auto composed = compose(layout(), view)) return {node_, *composed};
  // Any view of a dense tensor has strides.
  const Value copy = internal::can_precompute({*this}, product_of(dims()))
                         ? constant_from_bytes(dtype(), shape(), internal::bytes_of(*this))
                         : internal::copy_of(*this);
  return copy.viewed(view);
}

Value Value::reshaped(const Dims& to) const {
  const auto is_size = [](const Dim& dim) {
    return dim.known() || internal::require_at_most(0, dim);
  };
  if (!std::ranges::all_of(to, is_size) || !internal::unify(product_of(to), product_of(dims())))
    fail("{} cannot be reshaped to {}", to_text(dims()), to_text(to));
  return viewed(Layout::dense(to));
}

Value Value::transposed(const Shape& order) const {
  Shape all(rank());
  std::iota(all.begin(), all.end(), 0);
  if (!std::ranges::is_permutation(order, all))
    fail("{} is no order of the axes of {}", to_text(order), to_text(dims()));
  Layout moved{{}, layout().offset};
  for (const int64_t axis : order) moved.axes.push_back(layout_.axes[axis]);
  return {node_, moved};
}

Value Value::moved(int axis, int to) const {
  Shape order(rank());
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + axis_of(axis, rank()));
  order.insert(order.begin() + axis_of(to, rank()), axis_of(axis, rank()));
  return transposed(order);
}

Value Value::sliced(int axis, const Dim& start, const Dim& count, int64_t step) const {
  using internal::require_at_most;
  const int a = axis_of(axis, rank());
  if (count.highest() <= 1) step = 1;
  Dims to = dims();
  const Dim last = start + ((count - 1) * step);
  if (!require_at_most(0, count) ||
      (count != 0 && !(require_at_most(0, step < 0 ? last : start) &&
                       require_at_most((step < 0 ? start : last) + 1, to[a]))))
    fail("{} has no {} elements from {} on, in steps of {}, along axis {}", to_text(to),
         count.text(), start.text(), step, a);
  if (Layout own = layout(); own.axes[a].size() <= 1) {
    const Dim stride = own.axes[a].empty() ? 0 : own.axes[a][0].stride;
    own.offset += start * stride;
    own.axes[a] = {{count, stride * step}};
    return {node_, own.simplified()};
  }
  Dims strides = *Layout::dense(to).strides();
  const Dim offset = start * strides[a];
  to[a] = count;
  strides[a] *= step;
  return viewed(Layout::strided(to, strides, offset));
}

Value Value::broadcast(const Dims& to) const {
  const Dims from = dims();
  const auto refuse = [&] { fail("{} does not broadcast to {}", to_text(from), to_text(to)); };
  if (from.size() > to.size()) refuse();
  Value same = *this;
  for (int i = 0; i < rank(); ++i) {
    const Dim& wanted = to[to.size() - from.size() + i];
    if (from[i] == 1 || from[i] == wanted) continue;
    if (!internal::unify(from[i], wanted)) refuse();
    // The rule holds, but it need not have made the two alike.
    if (same.dim(i) != wanted) same = same.sliced(i, 0, wanted);
  }
  if (product_of(to) == 0) return {node_, Layout::dense(to)};
  Layout wide = same.layout();
  wide.axes.insert(wide.axes.begin(), to.size() - rank(), {});
  for (size_t i = 0; i < to.size(); ++i) {
    if (wide.axes[i].empty() && to[i] != 1) wide.axes[i] = {{to[i], 0}};
  }
  return same.with_layout(wide);
}

Value Value::cast(DType to) const { return to == dtype() ? *this : internal::converted(*this, to); }

Attribute::Attribute(const Dims& list) {
  if (!list.is_fixed()) {
    symbolic = list;
  } else {
    integers = list.fixed();
    numbers.assign(integers.begin(), integers.end());
  }
}

Value constant(DType dtype, const Shape& shape, const std::vector<double>& numbers) {
  std::string bytes(numbers.size() * bytes_of(dtype), '\0');
  for (size_t i = 0; i < numbers.size(); ++i)
    internal::store_number(dtype, numbers[i], &bytes[i * bytes_of(dtype)]);
  if (numbers.size() == 1) return constant_from_bytes(dtype, {}, bytes).broadcast(shape);
  return constant_from_bytes(dtype, shape, std::move(bytes));
}

Value constant_from_bytes(DType dtype, const Shape& shape, std::string bytes) {
  if (const int64_t needed = count_of(shape) * bytes_of(dtype); std::ssize(bytes) != needed)
    fail("{}{} takes {} bytes, and there are {}", internal::name_of(dtype), to_text(shape), needed,
         bytes.size());
  return internal::add_node(
      {.kind = internal::kConstant, .dtype = dtype, .shape = shape, .data = std::move(bytes)});
}

Graph::Graph() : scope_(internal::Scope::make()) {}

Dim Graph::symbol(const std::string& name, std::optional<int64_t> bound) {
  const std::string shown = internal::printable(name, 60);
  const Dim dim = scope_->symbols->add_symbol(
      {.op = runtime::SizeOp::symbol, .name = shown, .range = {0, runtime::kMaxExtent}});
  if (bound &&
      !scope_->symbols->require(runtime::SizeRule::Kind::at_most, dim.symbolic()->terms, *bound,
                                fmt::format("the bound on {} is {}", shown, *bound)))
    fail("the bound on {} is {}, and a size is not negative", shown, *bound);
  return dim;
}

void Graph::add(std::vector<Port>& ports, const Port& port) {
  if (internal::index_of(ports, port.name) >= 0) fail("{} is declared twice", quote(port.name));
  if (inputs_.size() + outputs_.size() == runtime::kMaxModelTensors)
    fail("a graph may have {} inputs and outputs in all", runtime::kMaxModelTensors);
  if (port.value.rank() > runtime::kMaxRank)
    fail("{} has {} axes, past the limit of {}", quote(port.name), port.value.rank(),
         runtime::kMaxRank);
  ports.push_back(port);
}

Value Graph::input(const std::string& name, DType dtype, const Dims& shape) {
  add(inputs_,
      {name,
       internal::add_node(
           {.kind = internal::kInput, .dtype = dtype, .shape = shape, .symbols = scope_->symbols})
           .named(name)});
  return inputs_.back().value;
}

void Graph::output(const std::string& name, const Value& value) {
  add(outputs_, {name, value.named(name)});
}

}  // namespace halyard::graph
