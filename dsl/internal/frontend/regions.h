// What follows from the indices at which stages read.
#pragma once

#include "dsl/internal/ir/definition.h"

namespace halyard::internal {

// Drops the stages that nothing reads, sets the loops of the others to the region that is read, and
// adds a precondition for each access that cannot be shown to stay inside its tensor. It also
// rewrites the conversions whose bounds Halide would get wrong.
void infer_regions(Definition& definition);

}  // namespace halyard::internal
