// The nodes that are an operator by themselves.
#include "models/fusion/common.h"

namespace halyard::graph::internal {
namespace {

void call_pool(Match& m, const std::string& op) {
  const Node& node = m.result().node();
  const bool planar = m.is_port(m["x"]) && m["x"].is_whole();
  const auto stored = [&](const Value& image) { return planar ? image : channels_last(image); };
  Attributes params = {{"layout", planar ? "NCHW" : "NHWC"},
                       {"kernel", node.integers("kernel_shape")},
                       {"stride", node.integers("strides")},
                       {"padding", node.integers("pads")}};
  if (node.attributes.contains("divisor"))
    params.emplace("divisor_override", node.integers("divisor"));
  m.call(op, {{"x", stored(m["x"])}, {"y", stored(m.result())}}, params);
}

// These operators drop the axis, and a tensor needs at least one.
std::map<std::string, Value> reduced(const Match& m) {
  const Value x = m["x"].rank() > 1 ? m["x"] : m["x"].broadcast({1, m["x"].count()});
  const Shape shape = x.shape();
  return {{"x", x}, {"y", m.result().reshaped({shape.begin(), shape.end() - 1})}};
}

void call_sum(Match& m, const std::string& op) {
  std::map<std::string, Value> tensors = reduced(m);
  Value& x = tensors.at("x");
  // Over an image, whose channels are stored last.
  const bool is_image = x.rank() == 3 && x.whole().rank() == 4 && !m.is_port(x);
  if (is_image) x = channels_last(x);
  m.call(op, tensors, {{"dim", is_image ? 1 : -1}});
}

void call_embedding(Match& m) {
  const Value table = m["weight"], given = m["ids"], y = m.result();
  // ONNX counts a negative index from the end.
  const Value rows = constant(i64, {}, {static_cast<double>(table.size(0))});
  const Value ids = compute("Where", {compute("Less", {given, constant(i64, {}, {0})}),
                                      compute("Add", {given, rows}), given});
  m.call("embedding", {{"weight", table},
                       {"ids", ids.reshaped({ids.count()})},
                       {"y", y.reshaped({ids.count(), y.size(-1)})}});
}

void store_parts(Match& m) {
  const Node& node = m.result().node();
  const int axis = static_cast<int>(node.integers("axis")[0]);
  for (int64_t start = 0; const Value& part : node.inputs) {
    m.require(part.dtype() != f64, "it is not supported in f64");
    m.store(m.result().sliced(axis, start, part.size(axis)), part);
    start += part.size(axis);
  }
}

void add_single_nodes(PatternTable& table) {
  const Pattern x = any("x");
  for (const auto& [kind, op] : {std::pair("MaxPool", "maxpool2d"), {"AveragePool", "avgpool2d"}})
    table.add(std::string("halyard.") + op, is(kind, {x}), [op](Match& m) { call_pool(m, op); });
  for (const auto& [kind, op] : {std::pair("Softmax", "softmax"), {"LogSoftmax", "log_softmax"}})
    table.add(std::string("halyard.") + op, is(kind, {x}),
              [op](Match& m) { m.call(op, {{"x", m["x"]}, {"y", m.result()}}); });
  table.add("halyard.argmax", is("ArgMax", {x}), [](Match& m) { m.call("argmax", reduced(m)); });
  for (const auto& [kind, op] : {std::pair("ReduceMean", "mean"), {"ReduceSum", "reduce_sum"}})
    table.add(std::string("halyard.") + op, is(kind, {x}), [op](Match& m) { call_sum(m, op); });
  table.add("halyard.embedding", is("Gather", {any("weight"), any("ids")}), call_embedding);
  table.add("halyard.concat", is("Concat"), store_parts);
}

HALYARD_PATTERNS(add_single_nodes);

}  // namespace
}  // namespace halyard::graph::internal
