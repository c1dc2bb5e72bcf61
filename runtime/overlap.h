// Whether strided views share an element. Views that only interleave, such as the query and key
// slices of one fused buffer, do not.
#pragma once

#include "runtime/call.h"

namespace halyard::runtime {

// The addresses of a non-empty view's first byte, and of the byte after its last.
struct Span {
  int64_t begin, end;
};
Span span_of(const View& view);

// Both are exact, except that a search too long to finish at once counts as an overlap.
bool overlaps(const View& a, const View& b);
bool overlaps_itself(const View& view);

}  // namespace halyard::runtime
