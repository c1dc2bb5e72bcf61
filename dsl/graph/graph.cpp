#include "dsl/graph/graph.h"

#include <numeric>

#include "base/numbers.h"
#include "base/text.h"
#include "dsl/graph/internal/node.h"
#include "runtime/model/model.h"

namespace halyard::graph {

using internal::axis_of;
using internal::count_of;
using internal::fail;
using internal::Layout;
using internal::quote;
using internal::to_text;

DType Value::dtype() const { return node_->dtype; }

int64_t Value::size(int axis) const { return shape()[axis_of(axis, rank())]; }

int64_t Value::count() const { return count_of(shape()); }

Value Value::whole() const { return {node_, Layout::dense(node_->shape)}; }

bool Value::is_whole() const { return layout_ == Layout::dense(node_->shape); }

Value Value::named(const std::string& name) const {
  if (node_->name.empty()) node_->name = name;
  return *this;
}

bool Value::is_constant() const { return node_->kind == internal::kConstant; }

std::vector<double> Value::numbers() const {
  const std::string bytes = internal::bytes_of(*this);
  std::vector<double> numbers;
  for (size_t at = 0; at < bytes.size(); at += bytes_of(dtype()))
    numbers.push_back(internal::load_number(dtype(), &bytes[at]));
  return numbers;
}

std::optional<double> Value::uniform() const {
  const Value distinct = internal::unbroadcast(*this);
  if (count() == 0 || !internal::can_precompute({distinct}, distinct.count())) return {};
  const std::string bytes = internal::bytes_of(distinct);
  const size_t size = bytes_of(dtype());
  if (bytes.compare(size, bytes.size(), bytes, 0, bytes.size() - size) != 0) return {};
  return internal::load_number(dtype(), bytes.data());
}

Value Value::viewed(const Layout& view) const {
  if (const auto layout = compose(layout_, view)) return {node_, *layout};
  // Any view of a dense tensor has strides.
  const Value copy = is_constant()
                         ? constant_from_bytes(dtype(), shape(), internal::bytes_of(*this))
                         : internal::copy_of(*this);
  return copy.viewed(view);
}

Value Value::reshaped(const Shape& to) const {
  if (count_of(to) != count()) fail("{} cannot be reshaped to {}", to_text(shape()), to_text(to));
  return viewed(Layout::dense(to));
}

Value Value::transposed(const Shape& order) const {
  Shape all(rank());
  std::iota(all.begin(), all.end(), 0);
  if (!std::ranges::is_permutation(order, all))
    fail("{} is no order of the axes of {}", to_text(order), to_text(shape()));
  Layout layout{{}, layout_.offset};
  for (const int64_t axis : order) layout.axes.push_back(layout_.axes[axis]);
  return {node_, layout};
}

Value Value::moved(int axis, int to) const {
  Shape order(rank());
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + axis_of(axis, rank()));
  order.insert(order.begin() + axis_of(to, rank()), axis_of(axis, rank()));
  return transposed(order);
}

Value Value::sliced(int axis, int64_t start, int64_t count, int64_t step) const {
  Shape to = shape(), strides = *Layout::dense(to).strides();
  const int a = axis_of(axis, rank());
  if (count <= 1) step = 1;
  const auto is_inside = [&](auto i) { return i >= 0 && i < to[a]; };
  if (count < 0 || (count > 0 && !(is_inside(start) && is_inside(start + ((count - 1.0L) * step)))))
    fail("{} has no {} elements from {} on, in steps of {}, along axis {}", to_text(to), count,
         start, step, a);
  const int64_t offset = count > 0 ? start * strides[a] : 0;
  to[a] = count;
  strides[a] *= step;
  return viewed(Layout::strided(to, strides, offset));
}

Value Value::broadcast(const Shape& to) const {
  if (internal::broadcast_shape(shape(), to) != to)
    fail("{} does not broadcast to {}", to_text(shape()), to_text(to));
  if (count_of(to) == 0) return {node_, Layout::dense(to)};
  Layout layout = layout_;
  layout.axes.insert(layout.axes.begin(), to.size() - rank(), {});
  for (size_t i = 0; i < to.size(); ++i) {
    if (layout.axes[i].empty() && to[i] != 1) layout.axes[i] = {{to[i], 0}};
  }
  return {node_, layout};
}

Value Value::cast(DType to) const {
  return to == dtype() ? *this : internal::add_pointwise("Cast", internal::kCast, to, {*this});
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

void Graph::add(std::vector<Port>& ports, const Port& port) {
  if (internal::index_of(ports, port.name) >= 0) fail("{} is declared twice", quote(port.name));
  if (inputs_.size() + outputs_.size() == runtime::kMaxModelTensors)
    fail("a graph may have {} inputs and outputs in all", runtime::kMaxModelTensors);
  if (port.value.rank() > runtime::kMaxRank)
    fail("{} has {} axes, past the limit of {}", quote(port.name), port.value.rank(),
         runtime::kMaxRank);
  if (port.value.dtype() == f64)
    fail("{} is of f64, in which a graph does not compute", quote(port.name));
  ports.push_back(port);
}

Value Graph::input(const std::string& name, DType dtype, const Shape& shape) {
  add(inputs_, {name, internal::add_node({internal::kInput, dtype, shape}).named(name)});
  // Whole numbers are computed with in one type.
  const Value& value = inputs_.back().value;
  return internal::is_integer(dtype) ? value.cast(i64).named(name + ".Cast") : value;
}

void Graph::output(const std::string& name, const Value& value) {
  add(outputs_, {name, value.named(name)});
}

}  // namespace halyard::graph
