// RoPE, as Transformers has it: x * cos + rotate_half(x) * sin.
#include "dsl/graph/internal/constants.h"
#include "models/fusion/common.h"

namespace halyard::graph::internal {
namespace {

Value half(const Value& x, int which) {
  return x.sliced(-1, which * (x.size(-1) / 2), x.size(-1) / 2);
}

// As the operator takes it: a row for each token, which serves both halves of every head.
std::optional<Value> as_table(const Value& angles, int heads) {
  const Value rows = unbroadcast(angles.moved(heads, 2));
  if (rows.dims() != Dims{1, angles.dim(3 - heads), 1, angles.dim(3)}) return {};
  const bool alike =
      half(rows, 0) == half(rows, 1) || (can_precompute({rows}, elements_in(rows)) &&
                                         bytes_of(half(rows, 0)) == bytes_of(half(rows, 1)));
  return alike ? std::optional(half(rows, 0).reshaped({rows.dim(1), rows.size(3) / 2}))
               : std::nullopt;
}

void check_rope(Match& m) {
  const Value x = m["x"], y = m.result();
  require_full(m, {"x"});
  m.require(m["turned"].node().integers("axis")[0] == x.rank() - 1 && x.size(-1) % 2 == 0 &&
                m["first"] == half(x, 0) && m["second"] == half(x, 1),
            "what it turns is not the two halves of the last axis of x");
  const Value cos = m["cos"].broadcast(x.dims()), sin = m["sin"].broadcast(x.dims());
  for (int heads = 1; x.rank() == 4 && heads <= 2; ++heads) {
    const auto cos_table = as_table(cos, heads), sin_table = as_table(sin, heads);
    if (cos_table && sin_table)
      return m.call("rope", {{"x", x.moved(heads, 2)},
                             {"cos", *cos_table},
                             {"sin", *sin_table},
                             {"y", y.moved(heads, 2)}});
  }
  // Nothing is known of the angles, so each half gets a kernel of its own.
  for (const int i : {0, 1}) {
    m.store(half(y, i),
            compute(i == 0 ? "Sub" : "Add", {compute("Mul", {half(x, i), half(cos, i)}),
                                             compute("Mul", {half(x, 1 - i), half(sin, i)})}));
  }
}

void add_rope(PatternTable& table) {
  const Pattern turned = is("Concat", {is("Neg", {any("second")}), any("first")}).as("turned");
  table.add("halyard.rope",
            is("Add", {is("Mul", {any("x"), any("cos")}), is("Mul", {turned, any("sin")})}),
            check_rope);
}

HALYARD_PATTERNS(add_rope);

}  // namespace
}  // namespace halyard::graph::internal
