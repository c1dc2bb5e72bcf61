#pragma once

#include "dsl/internal/ir/nest.h"

namespace halyard::internal {

// A sentence for each thing in a schedule that is likely to be slow.
std::vector<std::string> notes_on(const Nest& nest);

}  // namespace halyard::internal
