#include "dsl/graph/internal/node.h"

#include <atomic>
#include <ranges>
#include <utility>

#include "base/numbers.h"
#include "base/text.h"
#include "dsl/graph/internal/constants.h"
#include "dsl/graph/internal/scope.h"

namespace halyard::graph::internal {
namespace {

// A larger comparison of a row with a column is left as it is: it is a mask, which attention need
// not build.
constexpr int64_t kLargestMask = 1 << 20;

std::atomic<uint64_t> last_serial = 0;
thread_local uint64_t current_origin = 0;

}  // namespace

Shape Node::integers(const std::string& attribute) const { return dims(attribute).fixed(); }

Dims Node::dims(const std::string& attribute) const {
  const graph::Attribute& list = attributes.at(attribute);
  return list.symbolic.empty() ? Dims(Shape(list.numbers.begin(), list.numbers.end()))
                               : list.symbolic;
}

const std::string& Node::stored_bytes() const {
  if (make_data) data = std::exchange(make_data, nullptr)();
  return data;
}

SameOrigin::SameOrigin() : before_(current_origin) {
  if (current_origin == 0) current_origin = ++last_serial;
}

SameOrigin::~SameOrigin() { current_origin = before_; }

Value add_node(Node node) {
  node.serial = ++last_serial;
  node.origin = current_origin != 0 ? current_origin : node.serial;
  Layout layout = Layout::dense(node.shape);
  for (const Value& input : node.inputs) {
    node.depth = std::max(node.depth, input.node().depth + 1);
    if (!node.symbols)
      node.symbols = input.node().symbols ? input.node().symbols : symbols_in(input.layout());
  }
  if (!node.symbols) node.symbols = symbols_in(layout);
  if (node.depth > kMostDepth) fail("the graph is more than {} nodes deep", kMostDepth);
  // Nothing needs computing.
  if (!node.is_source() && product_of(node.shape) == 0)
    return graph::constant(node.dtype, {}, {0}).broadcast(node.shape);
  return {std::make_shared<Node>(std::move(node)), std::move(layout)};
}

Value add_pointwise(const std::string& kind, const Pointwise& function, DType dtype,
                    const std::vector<Value>& inputs) {
  Dims shape, distinct;
  for (const Value& input : inputs) shape = broadcast_shape(shape, input.dims());
  if (product_of(shape) == 0) return graph::constant(dtype, {}, {0}).broadcast(shape);
  std::vector<Value> compact;
  for (const Value& input : inputs) {
    Dims own(shape.end() - input.rank(), shape.end());
    for (int i = 0; i < input.rank(); ++i) own[i] = input.dim(i) == 1 ? 1 : own[i];
    distinct =
        broadcast_shape(distinct, compact.emplace_back(unbroadcast(input.broadcast(own))).dims());
  }
  const Dim count = product_of(distinct);
  const bool is_mask =
      dtype == boolean && count.highest() > kLargestMask &&
      std::ranges::none_of(compact, [&](const Value& x) { return elements_in(x) == count; });
  if (!is_mask && can_precompute(compact, count))
    return precompute(function, dtype, distinct.fixed(), compact).broadcast(shape);
  if (const auto sizes = apply_to_sizes(function, dtype, distinct, compact))
    return sizes->broadcast(shape);
  return add_node({kind, dtype, distinct, compact, {}, &function}).broadcast(shape);
}

Value converted(const Value& value, DType dtype) {
  const auto sizes = converted_sizes(value, dtype);
  return sizes ? *sizes : add_pointwise("Cast", kCast, dtype, {value});
}

Value copy_of(const Value& value) {
  return add_node({"Identity", value.dtype(), value.dims(), {value}, {}, &kIdentity});
}

Value unbroadcast(const Value& value) {
  Layout layout = value.layout();
  if (product_of(layout.dims()) == 0) return value;
  for (Layout::Axis& axis : layout.axes) {
    if (axis.size() == 1 && axis[0].stride == 0) axis.clear();
  }
  return value.with_layout(layout);
}

std::optional<std::vector<Value>> inputs_as_seen(const Value& value) {
  const Node& node = value.node();
  std::vector<Value> seen;
  for (const Value& input : node.inputs) {
    // A table has one more axis, which the view leaves alone.
    const bool is_table = node.kind == kGather && seen.empty();
    Layout own = is_table ? input.layout() : input.broadcast(node.shape).layout();
    if (is_table) own.axes.erase(own.axes.begin());
    std::optional<Layout> layout = value.is_whole() ? own : compose(own, value.layout());
    if (!layout) return {};
    if (is_table) layout->axes.insert(layout->axes.begin(), input.layout().axes[0]);
    seen.push_back(input.with_layout(*layout));
  }
  return seen;
}

Dims broadcast_shape(const Dims& a, const Dims& b) {
  if (a.size() < b.size()) return broadcast_shape(b, a);
  Dims result = a;
  for (size_t i = 0; i < b.size(); ++i) {
    Dim& extent = result[a.size() - b.size() + i];
    if (extent == 1) extent = b[i];
    if (b[i] != 1 && !unify(extent, b[i]))
      fail("{} and {} do not broadcast together", to_text(a), to_text(b));
  }
  return result;
}

int axis_of(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail("there is no axis {} among {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::shared_ptr<Symbols> symbols_in(const Layout& layout) {
  for (const Layout::Mode& mode : layout.axes | std::views::join) {
    for (const Dim* dim : {&mode.extent, &mode.stride}) {
      if (dim->symbolic() != nullptr) return dim->symbolic()->symbols;
    }
  }
  return layout.offset.symbolic() != nullptr ? layout.offset.symbolic()->symbols : nullptr;
}

std::string to_text(const Dims& shape) {
  return fmt::format("[{}]", fmt::join(shape | std::views::transform(&Dim::text), ", "));
}

std::string type_text(const Value& value) { return name_of(value.dtype()) + to_text(value.dims()); }

}  // namespace halyard::graph::internal
