// The best placement is NP-hard to find. This puts the largest first, each in the tightest gap,
// and tries again with whichever allocation ended highest going first.
#include "runtime/model/lifetimes.h"

#include <algorithm>
#include <tuple>

namespace halyard::runtime {
namespace {

constexpr int kMostRounds = 64;

// The tightest gap that holds the allocation, or else the end. `placed` is in the order of offsets.
int64_t best_gap(const Allocation& allocation, std::span<const Allocation> allocations,
                 std::span<const int32_t> placed) {
  int64_t end = 0, best = -1, best_size = INT64_MAX;
  for (const int32_t i : placed) {
    const Allocation& other = allocations[i];
    if (other.last < allocation.first || allocation.last < other.first) continue;
    if (const int64_t gap = other.offset - end; gap >= allocation.bytes && gap < best_size)
      best = end, best_size = gap;
    end = std::max(end, other.offset + other.bytes);
  }
  return best >= 0 ? best : end;
}

// No placement is smaller.
int64_t most_in_use(std::span<const Allocation> allocations, std::span<const int32_t> order) {
  int64_t most = 0;
  for (const int32_t i : order) {
    int64_t in_use = 0;
    for (const int32_t j : order) {
      if (allocations[j].first <= allocations[i].first &&
          allocations[i].first <= allocations[j].last)
        in_use += allocations[j].bytes;
    }
    most = std::max(most, in_use);
  }
  return most;
}

// Places them in this order, and then changes the order for the next round.
int64_t place_round(std::span<Allocation> allocations, std::span<int32_t> order,
                    std::span<int32_t> placed) {
  int64_t total = 0;
  size_t fixed = 0, highest = 0;
  for (size_t count = 0; count < order.size(); ++count) {
    Allocation& allocation = allocations[order[count]];
    fixed += allocation.at_start ? 1 : 0;
    allocation.offset =
        allocation.at_start ? 0 : best_gap(allocation, allocations, placed.first(count));
    if (allocation.offset + allocation.bytes > total)
      total = allocation.offset + allocation.bytes, highest = count;
    size_t at = count;
    for (; at > 0 && allocations[placed[at - 1]].offset > allocation.offset; --at)
      placed[at] = placed[at - 1];
    placed[at] = order[count];
  }
  if (highest > fixed) std::rotate(&order[fixed], &order[highest], &order[highest] + 1);
  return total;
}

}  // namespace

int64_t place_allocations(std::span<Allocation> allocations, std::span<int32_t> spare) {
  size_t count = 0;
  for (int32_t i = 0; i < std::ssize(allocations); ++i) {
    allocations[i].offset = 0;
    if (allocations[i].bytes > 0) spare[count++] = i;
  }
  const std::span order = spare.first(count), placed = spare.last(count);
  const int64_t floor = most_in_use(allocations, order);
  // Returns the least size of those that it meets, having stopped at one that is enough.
  const auto search = [&](int64_t enough) {
    std::ranges::sort(order, {}, [&](int32_t i) {
      return std::tuple(!allocations[i].at_start, -allocations[i].bytes, i);
    });
    int64_t least = INT64_MAX;
    for (int round = 0; round < kMostRounds && least > enough; ++round)
      least = std::min(least, place_round(allocations, order, placed));
    return least;
  };
  return search(search(floor));
}

}  // namespace halyard::runtime
