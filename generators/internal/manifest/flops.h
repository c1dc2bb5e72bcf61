// The cost of an operator that has no formula for it.
#pragma once

#include "dsl/internal/ir/interface.h"
#include "runtime/call.h"

namespace halyard::internal {

// The arithmetic on reals that its algorithm spells out, for this call. A function such as exp
// counts as one.
double count_flops(const Interface& op, const runtime::Call& call);

}  // namespace halyard::internal
