// Turns a sum into arbitrary places into one that each place gathers.
#pragma once

#include "dsl/internal/ir/stage.h"

namespace halyard::internal {

// For each iteration of the loops: if (condition) target(index) += value.
struct Scatter {
  std::vector<Axis> loops;
  Index index;
  Expr value, condition;
};

// The same sum, whose index is these axes. Its loops are those that are left to reduce over. An
// index that is linear in a loop removes that loop, and any other becomes a condition. Where the
// condition fails, the loops that were removed may be outside their ranges.
Scatter as_gather(Scatter scatter, const std::vector<Axis>& axes);

// Whether they have the same loops and the same condition.
bool have_same_domain(const Scatter& a, const Scatter& b);

}  // namespace halyard::internal
