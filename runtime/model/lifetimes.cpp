// The best placement is NP-hard to find. This is "greedy by size" from Pisarchyk and Lee,
// arXiv:2001.03288, tried in a few other orders as well.
#include "runtime/model/lifetimes.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <tuple>

namespace halyard::runtime {
namespace {

using Priority = double (*)(const Block&);

constexpr std::array<Priority, 4> kPriorities = {
    [](const Block& b) { return static_cast<double>(b.bytes); },
    [](const Block& b) { return static_cast<double>(b.bytes) * (b.last - b.first + 1); },
    [](const Block& b) { return static_cast<double>(b.last - b.first); },
    [](const Block& b) { return static_cast<double>(-b.first); }};

// The tightest gap that holds the block, or else the end. `placed` is in the order of offsets.
int64_t best_gap(const Block& block, std::span<const Block> blocks,
                 std::span<const int32_t> placed) {
  int64_t end = 0, best = -1, best_size = INT64_MAX;
  for (const int32_t i : placed) {
    const Block& other = blocks[i];
    if (other.last < block.first || block.last < other.first) continue;
    if (const int64_t gap = other.offset - end; gap >= block.bytes && gap < best_size)
      best = end, best_size = gap;
    end = std::max(end, other.offset + other.bytes);
  }
  return best >= 0 ? best : end;
}

int64_t place_by(Priority priority, std::span<Block> blocks, std::span<int32_t> spare) {
  const std::span order = spare.first(blocks.size()), placed = spare.last(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int32_t i) {
    return std::tuple(!blocks[i].at_start, -priority(blocks[i]), i);
  });
  int64_t total = 0;
  for (size_t count = 0; count < order.size(); ++count) {
    Block& block = blocks[order[count]];
    block.offset = block.at_start ? 0 : best_gap(block, blocks, placed.first(count));
    total = std::max(total, block.offset + block.bytes);
    size_t at = count;
    for (; at > 0 && blocks[placed[at - 1]].offset > block.offset; --at)
      placed[at] = placed[at - 1];
    placed[at] = order[count];
  }
  return total;
}

}  // namespace

int64_t place_blocks(std::span<Block> blocks, std::span<int32_t> spare) {
  Priority best = nullptr;
  int64_t least = INT64_MAX;
  for (const Priority priority : kPriorities) {
    if (const int64_t total = place_by(priority, blocks, spare); total < least)
      best = priority, least = total;
  }
  return place_by(best, blocks, spare);
}

}  // namespace halyard::runtime
