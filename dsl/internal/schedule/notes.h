#pragma once

#include "dsl/internal/ir/nest.h"

namespace halyard::internal {

// A sentence for each thing in a schedule that is likely to be slow.
std::vector<std::string> notes_on(const Nest& nest);

// Whether the lanes of a stage's vectors lie apart in what it reads or writes.
bool gathers_or_scatters(const Nest& nest, const Stage& stage);

}  // namespace halyard::internal
