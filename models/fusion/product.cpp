// Products of matrices, and what follows them in an MLP.
#include "models/fusion/common.h"

namespace halyard::graph::internal {
namespace {

void check_linear(Match& m, const std::string& activation) {
  m.assume(is_weight(m["weight"]));
  std::map<std::string, Value> tensors = {
      {"x", m["x"]}, {"weight", m["weight"].moved(0, 1)}, {"y", m.result()}};
  if (m.has("bias")) tensors.emplace("bias", per_channel(m, "bias", m["product"], -1));
  m.call("linear", tensors, {{"activation", activation}});
}

void add_products(PatternTable& table) {
  const Pattern product = is("MatMul", {any("x"), any("weight")}).as("product");
  for (const bool has_bias : {false, true}) {
    for (const ActivationPattern& activation :
         activations_of(has_bias ? is("Add", {product, any("bias")}) : product)) {
      // It would tie with SwiGLU, whose gate it usually is.
      if (!has_bias && activation.name == "silu") continue;
      table.add((has_bias ? "halyard.linear_bias" : "halyard.linear") + activation.suffix(),
                activation.pattern, [kind = activation.name](Match& m) { check_linear(m, kind); });
    }
  }

  table.add("halyard.matmul", product, [](Match& m) {
    m.assume(!is_weight(m["weight"]));
    m.call("matmul", {{"a", m["x"]}, {"b", m["weight"]}, {"y", m.result()}});
  });

  table.add("halyard.swiglu", is("Mul", {silu_of(any("gate")), any("up")}), [](Match& m) {
    require_full(m, {"gate", "up"});
    m.call("silu_mul", {{"gate", m["gate"]}, {"up", m["up"]}, {"y", m.result()}});
  });
}

HALYARD_PATTERNS(add_products);

}  // namespace
}  // namespace halyard::graph::internal
