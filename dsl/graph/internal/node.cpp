#include "dsl/graph/internal/node.h"

#include <atomic>
#include <cstring>

#include "base/numbers.h"
#include "base/text.h"

namespace halyard::graph::internal {
namespace {

constexpr int64_t kMostNewElements = int64_t{1} << 26;

std::atomic<uint64_t> last_serial = 0;
thread_local uint64_t current_origin = 0;

template <size_t kSize>
void gather(const Value& constant, char* to) {
  constant.layout().for_each_run([&](int64_t position, const Layout::Mode& run) {
    const char* from = constant.node().data.data();
    for (int64_t i = 0; i < run.extent; ++i, to += kSize)
      std::memcpy(to, from + ((position + (i * run.stride)) * kSize), kSize);
  });
}

Value precompute_whole(const Pointwise& function, const Shape& shape,
                       const std::vector<Value>& inputs) {
  std::vector<Shape> sources;
  for (const Value& input : inputs) sources.push_back(integers_of(input.broadcast(shape)));
  Shape result(count_of(shape)), elements(inputs.size());
  for (size_t i = 0; i < result.size(); ++i) {
    for (size_t j = 0; j < inputs.size(); ++j) elements[j] = sources[j][i];
    result[i] = function.evaluate_whole(elements.data());
  }
  return integer_constant(shape, result);
}

Value precompute(const Pointwise& function, DType dtype, const Shape& shape,
                 const std::vector<Value>& inputs) {
  const auto is_whole = [](const Value& x) { return x.dtype() == i64; };
  if (function.evaluate_whole != nullptr && dtype == i64 && std::ranges::all_of(inputs, is_whole))
    return precompute_whole(function, shape, inputs);
  std::vector<std::string> sources;
  for (const Value& input : inputs) sources.push_back(bytes_of(input.broadcast(shape)));
  const int64_t count = count_of(shape), size = runtime::bytes_of(dtype);
  std::string result(count * size, '\0');
  std::vector<double> elements(inputs.size());
  for (int64_t i = 0; i < count; ++i) {
    for (size_t j = 0; j < inputs.size(); ++j) {
      const DType type = inputs[j].dtype();
      elements[j] = load_number(type, &sources[j][i * runtime::bytes_of(type)]);
    }
    store_number(dtype, function.evaluate(elements.data()), &result[i * size]);
  }
  return graph::constant_from_bytes(dtype, shape, std::move(result));
}

}  // namespace

Shape Node::integers(const std::string& attribute) const {
  const std::vector<double>& numbers = attributes.at(attribute).numbers;
  return {numbers.begin(), numbers.end()};
}

SameOrigin::SameOrigin() : before_(current_origin) {
  if (current_origin == 0) current_origin = ++last_serial;
}

SameOrigin::~SameOrigin() { current_origin = before_; }

Value add_node(Node node) {
  node.serial = ++last_serial;
  node.origin = current_origin != 0 ? current_origin : node.serial;
  for (const Value& input : node.inputs) node.depth = std::max(node.depth, input.node().depth + 1);
  if (node.depth > kMostDepth) fail("the graph is more than {} nodes deep", kMostDepth);
  Layout layout = Layout::dense(node.shape);
  // Nothing needs computing.
  if (!node.is_source() && count_of(node.shape) == 0)
    return graph::constant(node.dtype, node.shape, {});
  return {std::make_shared<Node>(std::move(node)), std::move(layout)};
}

Value add_pointwise(const std::string& kind, const Pointwise& function, DType dtype,
                    const std::vector<Value>& inputs) {
  Shape shape, distinct;
  std::vector<Value> compact;
  for (const Value& input : inputs) {
    shape = broadcast_shape(shape, input.shape());
    distinct = broadcast_shape(distinct, compact.emplace_back(unbroadcast(input)).shape());
  }
  if (can_precompute(compact, count_of(distinct)))
    return precompute(function, dtype, distinct, compact).broadcast(shape);
  return add_node({kind, dtype, shape, inputs, {}, &function});
}

Value copy_of(const Value& value) {
  return add_node({"Identity", value.dtype(), value.shape(), {value}, {}, &kIdentity});
}

bool can_precompute(const std::vector<Value>& inputs, int64_t count) {
  int64_t most = kMostNewElements;
  for (const Value& input : inputs) most = std::max(most, count_of(input.node().shape));
  return count <= most && std::ranges::all_of(inputs, &Value::is_constant);
}

std::string bytes_of(const Value& constant) {
  if (!constant.is_constant()) fail("a value that must be constant depends on the graph's inputs");
  if (!can_precompute({constant}, constant.count()))
    fail("a constant would be repeated to {}, which is more than 2^26 elements",
         to_text(constant.shape()));
  if (constant.is_whole()) return constant.node().data;
  const int size = runtime::bytes_of(constant.dtype());
  std::string bytes(constant.count() * size, '\0');
  (size == 2 ? gather<2> : size == 4 ? gather<4> : gather<8>)(constant, bytes.data());
  return bytes;
}

Shape integers_of(const Value& constant) {
  const std::string bytes = bytes_of(constant);
  Shape integers(constant.count());
  std::ranges::copy(bytes, reinterpret_cast<char*>(integers.data()));
  return integers;
}

Value integer_constant(const Shape& shape, const Shape& integers) {
  const auto* bytes = reinterpret_cast<const char*>(integers.data());
  return graph::constant_from_bytes(i64, shape,
                                    {bytes, bytes + (integers.size() * sizeof(int64_t))});
}

Value unbroadcast(const Value& value) {
  Value result = value;
  for (int i = 0; i < value.rank() && value.count() > 0; ++i) {
    const Layout::Axis& axis = value.layout().axes[i];
    if (axis.size() == 1 && axis[0].stride == 0) result = result.sliced(i, 0, 1);
  }
  return result;
}

Shape broadcast_shape(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shape(b, a);
  Shape result = a;
  for (size_t i = 0; i < b.size(); ++i) {
    int64_t& extent = result[a.size() - b.size() + i];
    if (extent == 1) extent = b[i];
    if (b[i] != extent && b[i] != 1)
      fail("{} and {} do not broadcast together", to_text(a), to_text(b));
  }
  return result;
}

int axis_of(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail("there is no axis {} among {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::string to_text(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::string type_text(const Value& value) {
  return name_of(value.dtype()) + to_text(value.shape());
}

}  // namespace halyard::graph::internal
