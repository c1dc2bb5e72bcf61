// Which parts of a call the runtime may compute apart from the rest, or in another shape.
#pragma once

#include "dsl/internal/ir/definition.h"

namespace halyard::internal {

// Whether each row of the outputs depends on that row of the inputs alone, and not on its number.
bool rows_are_independent(const Definition& definition);

// Whether the same holds along the last axis, which all the tensors with rows share, and no other
// tensor has.
bool last_axis_is_independent(const Definition& definition);

// Whether every element of every stored tensor is written.
bool stores_are_complete(const Definition& definition);

// Whether the runtime can transpose a tile of each tensor that has rows.
bool can_be_column_major(const Definition& definition);

}  // namespace halyard::internal
