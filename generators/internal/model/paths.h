// Which kernels a step may need, when its sizes are not fixed.
#pragma once

#include "dsl/graph/internal/lowering.h"
#include "runtime/call.h"

namespace halyard::graph::internal {

// `example` is one call that the step could make. `sized` has the fields of the parameters that
// vary.
std::set<runtime::Key> possible_keys(const Lowered::Step& step, const runtime::Call& example,
                                     const std::set<int>& sized);

}  // namespace halyard::graph::internal
