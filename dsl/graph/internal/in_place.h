// Lets a step's output take the place of an input that nothing reads afterwards.
#pragma once

#include "dsl/graph/internal/lowering.h"

namespace halyard::graph::internal {

// An output and an input that it may be, as indices among a step's operands.
using InPlacePair = std::pair<int, int>;

// `merged` has, for each buffer, the one that has taken its place, or itself. This adds to that,
// and then renames the steps' operands. Returns for each step the input that was replaced, or -1.
std::vector<int> reuse_inputs(Lowered& lowered, std::vector<int> merged,
                              const std::vector<std::vector<InPlacePair>>& pairs);

}  // namespace halyard::graph::internal
