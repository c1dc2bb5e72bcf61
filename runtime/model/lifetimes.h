// Fits allocations into one piece of memory, so that those that are in use at once do not overlap.
#pragma once

#include <cstdint>
#include <span>

namespace halyard::runtime {

struct Allocation {
  int32_t first, last;  // the steps that use it
  int64_t bytes;
  bool at_start;  // it must be at offset 0; no two such are in use at once
  int64_t offset;
};

// Sets the offsets, which are sums of the sizes, and returns the whole size. `spare` has two
// numbers for each allocation.
int64_t place_allocations(std::span<Allocation> allocations, std::span<int32_t> spare);

}  // namespace halyard::runtime
