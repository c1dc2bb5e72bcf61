// Whether strided views share an element. Views that only interleave, such as the query and key
// slices of one fused buffer, do not.
#pragma once

#include "runtime/call.h"

namespace halyard::runtime {

// Both are exact, except that a search too long to finish at once counts as an overlap.
bool overlaps(const View& a, const View& b);
bool overlaps_itself(const View& view);

}  // namespace halyard::runtime
