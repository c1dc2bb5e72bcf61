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
                       {"padding", node.dims("pads")}};
  if (node.attributes.contains("divisor"))
    params.emplace("divisor_override", node.integers("divisor"));
  m.call(op, {{"x", stored(m["x"])}, {"y", stored(m.result())}}, params);
}

void call_resize(Match& m) {
  const Value y = m.result();
  const bool planar = m.is_port(m["x"]) && m["x"].is_whole();
  const auto stored = [&](const Value& image) { return planar ? image : channels_last(image); };
  Attributes params = y.node().attributes;
  params.insert({{"layout", planar ? "NCHW" : "NHWC"}, {"output_size", Dims{y.dim(2), y.dim(3)}}});
  m.call("resize", {{"x", stored(m["x"])}, {"y", stored(y)}}, params);
}

// These operators drop the axis, and a tensor needs at least one.
std::map<std::string, Value> without_axis(const Match& m) {
  const Value x = m["x"].rank() > 1 ? m["x"] : m["x"].broadcast({1, m["x"].dim(0)});
  const Dims shape = x.dims();
  return {{"x", x}, {"y", m.result().reshaped({shape.begin(), shape.end() - 1})}};
}

void call_sum(Match& m, const std::string& op) {
  std::map<std::string, Value> tensors = without_axis(m);
  Value& x = tensors.at("x");
  // A generated kernel takes the other types, and computes its terms as it goes.
  const bool is_generated =
      is_integer(x.dtype()) || x.dtype() == f64 || (x.node().is_elementwise() && x.is_whole());
  m.assume(op == "mean" || !is_generated);
  // Over an image, whose channels are stored last.
  const bool is_image = x.rank() == 3 && x.whole().rank() == 4 && !m.is_port(x);
  if (is_image) x = channels_last(x);
  m.call(op, tensors, {{"dim", is_image ? 1 : -1}});
}

void call_top_k(Match& m) {
  const Value y = m.result();
  m.call("topk",
         {{"x", m["x"]}, {"values", Match::temporary(m["x"].dtype(), y.dims())}, {"indices", y}},
         {{"k", y.dim(-1)}});
}

// The result is laid out like the first part that is stored, so that is one with much in it.
void store_parts(Match& m) {
  const Node& node = m.result().node();
  const int axis = static_cast<int>(node.integers("axis")[0]);
  std::vector<std::pair<Value, Value>> parts;
  for (Dim start = 0; const Value& part : node.inputs) {
    parts.emplace_back(m.result().sliced(axis, start, part.dim(axis)), part);
    start += part.dim(axis);
  }
  std::ranges::stable_sort(parts, std::greater(), [](const auto& part) {
    return typical(elements_in(unbroadcast(part.second)));
  });
  for (const auto& [place, part] : parts) m.store(place, part);
}

void add_single_nodes(PatternTable& table) {
  const Pattern x = any("x");
  for (const auto& [kind, op] : {std::pair("MaxPool", "maxpool2d"), {"AveragePool", "avgpool2d"}})
    table.add(std::string("halyard.") + op, is(kind, {x}), [op](Match& m) { call_pool(m, op); });
  for (const auto& [kind, op] : {std::pair("Softmax", "softmax"), {"LogSoftmax", "log_softmax"}})
    table.add(std::string("halyard.") + op, is(kind, {x}),
              [op](Match& m) { m.call(op, {{"x", m["x"]}, {"y", m.result()}}); });
  table.add("halyard.argmax", is("ArgMax", {x}),
            [](Match& m) { m.call("argmax", without_axis(m)); });
  for (const auto& [kind, op] : {std::pair("ReduceMean", "mean"), {"ReduceSum", "reduce_sum"}})
    table.add(std::string("halyard.") + op, is(kind, {x}), [op](Match& m) { call_sum(m, op); });
  table.add("halyard.resize", is("Resize", {x}), call_resize);
  table.add("halyard.topk", is("TopK", {x}), call_top_k);
  table.add("halyard.concat", is("Concat"), store_parts);
}

HALYARD_PATTERNS(add_single_nodes);

}  // namespace
}  // namespace halyard::graph::internal
