#include "models/fusion/common.h"

#include <cmath>
#include <numbers>

#include "base/text.h"

namespace halyard::graph::internal {

Pattern silu_of(const Pattern& x) {
  return is("Mul", {x.as("linear"), is("Sigmoid", {any("linear")})});
}

std::vector<ActivationPattern> activations_of(const Pattern& x) {
  const Pattern first = x.as("linear"), again = any("linear"), half = scalar(0.5);
  // Before version 20, ONNX had no Gelu. It was x * (1 + f) / 2, in any order.
  const auto gated = [&](const std::string& kind, const Pattern& f) {
    const Pattern gate = is("Add", {f, scalar(1)});
    return either({is(kind, {x}), is("Mul", {is("Mul", {first, gate}), half}),
                   is("Mul", {is("Mul", {first, half}), gate}),
                   is("Mul", {first, is("Mul", {gate, half})})});
  };
  const Pattern shrunk = either({is("Div", {again, scalar(std::numbers::sqrt2)}),
                                 is("Mul", {again, scalar(std::sqrt(0.5))})});
  const Pattern cube = is("Mul", {is("Mul", {again, again}), again});
  const Pattern cubic = is("Add", {again, is("Mul", {cube, scalar(0.044715)})});
  return {{"none", x},
          {"relu", is("Relu", {x})},
          {"gelu", gated("Gelu", is("Erf", {shrunk}))},
          {"gelu_tanh",
           gated("GeluTanh",
                 is("Tanh", {is("Mul", {cubic, scalar(std::sqrt(2 / std::numbers::pi))})}))},
          {"silu", silu_of(x)}};
}

Value per_channel(Match& m, const std::string& name, const Value& x, int axis) {
  const std::string reason =
      fmt::format("its {} is {}, which is not one value for each channel of {}", name,
                  to_text(m[name].dims()), to_text(x.dims()));
  m.require(broadcast_shape(x.dims(), m[name].dims()) == x.dims(), reason);
  const Value distinct = unbroadcast(m[name].broadcast(x.dims()));
  m.require(elements_in(distinct) == distinct.dim(axis), reason);
  return distinct.reshaped({elements_in(distinct)}).broadcast({x.dim(axis)});
}

void require_full(Match& m, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    m.require(m[name].dims() == m.result().dims(),
              fmt::format("its {} is {}, and is broadcast to {}", name, to_text(m[name].dims()),
                          to_text(m.result().dims())));
  }
}

}  // namespace halyard::graph::internal
