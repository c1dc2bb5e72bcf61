// How a nest uses a GPU's threads and memories.
#pragma once

#include "dsl/internal/ir/nest.h"

namespace halyard::internal {

enum class Home : uint8_t {
  registers,  // each thread computes its own copy
  fragments,  // each warp does, and its lanes have a part each
  shared,     // the thread block computes one, for all of its threads
  scratch,    // in the workspace, by a launch of its own
  output,
};

Home home_of(const Stage& stage);

// Whether a stage's region covers all the iterations of a loop, rather than one.
bool varies_for(const Nest& nest, const Stage& stage, const Place& loop);

// How many threads one iteration of a loop needs.
Expr threads_inside(const Nest& nest, const Place& loop);
// The most that any of a stage's producers reduces across, of those that are yet to be placed.
Expr threads_to_come(const Nest& nest, const Stage& consumer);

// How many threads the loop at this depth needs, with all the loops inside it.
Expr threads_from(const Nest& nest, const Stage& stage, size_t depth);

}  // namespace halyard::internal
