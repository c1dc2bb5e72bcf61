// What identifies the stages that are packed ahead of time.
#pragma once

#include "dsl/internal/ir/nest.h"

namespace halyard::internal {

// A hash of what the packed stages compute and how they lie in memory, and of the sizes that those
// depend on.
Expr packed_tag(const Nest& nest);

}  // namespace halyard::internal
