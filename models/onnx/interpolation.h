// What Resize and GridSample share.
#pragma once

#include "models/onnx/definitions.h"

namespace halyard::graph::internal {

// The first word is the default.
inline std::string chosen(Operation& op, const std::string& name,
                          const std::vector<std::string>& words) {
  return words[parse_choice(name, op.text(name, words[0]), words)];
}

// Of an element at this distance. The cubic is that of Keys, IEEE Trans. ASSP 1981.
inline Value weight_at(const Value& d, bool is_linear, double a) {
  const auto real = [&](double number) { return number_like(d, number); };
  if (is_linear) return compute("Max", {sub(real(1), d), real(0)});
  const Value near = add(mul(sub(mul(d, a + 2), real(a + 3)), mul(d, d)), real(1)),
              far = mul(sub(mul(add(mul(sub(d, real(5)), d), real(8)), d), real(4)), a);
  return where(less(d, real(1)), near, where(less(d, real(2)), far, real(0)));
}

}  // namespace halyard::graph::internal
