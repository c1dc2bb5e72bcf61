#include "dsl/internal/ir/reduction.h"

namespace halyard::internal {

Expr to_bits(Halide::Type stored, const Expr& value) {
  if (stored.is_float() || !value.type().is_float()) return cast(stored, value);
  return cast(stored, reinterpret(Halide::Int(value.type().bits()), value));
}

Expr from_bits(Halide::Type type, const Expr& stored) {
  if (stored.type().is_float() || !type.is_float()) return cast(type, stored);
  return reinterpret(type, cast(Halide::Int(type.bits()), stored));
}

Index Reduction::expressions() const {
  Index all = merge;
  all.insert(all.end(), of_block.begin(), of_block.end());
  for (const Step& step : steps)
    all.insert(all.end(), {Expr(step.name), static_cast<int>(step.kind), step.value, step.rough});
  all.push_back(neutral);
  std::erase_if(all, [](const Expr& e) { return !e.defined(); });
  return all;
}

}  // namespace halyard::internal
