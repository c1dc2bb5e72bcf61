#include "ops/search.h"

namespace halyard {
namespace {

using Halide::cast;
using Halide::reinterpret;

Expr count_blocks(const Expr& length) { return (length + (kSearchBlock - 1)) / kSearchBlock; }

struct Crossing {
  Expr step, before;
};

// The last step whose term is not 0 and before which the total is at most the target, or else the
// first whose term is not 0. So rounding can never make it a step that has nothing.
Crossing find_crossing(const Element& state, const Loop& step, const Expr& term,
                       const Expr& target) {
  const Expr zero = cast(term.type(), 0);
  // A fold's values have one type, and a float holds any step below 2^24.
  state.fold(
      {zero, zero, zero},
      [&](const Index& so_far) {
        const Expr& total = so_far[0];
        const Expr taken = term > 0 && (total == 0 || total <= target);
        return Index{total + term, select(taken, cast(term.type(), step), so_far[1]),
                     select(taken, total, so_far[2])};
      },
      term.type().is_int());
  return {cast<int>(state[1]), state[2]};
}

}  // namespace

RunningTotal::RunningTotal(const Op& op, const Loop& row, Expr length, RowValues term,
                           const RowValues& may_count)
    : op_(op),
      length_(std::move(length)),
      blocks_(count_blocks(length_)),
      term_(std::move(term)),
      sums_(op_.stage("sums")) {
  const Loop block = op_.loop("block", blocks_), k = op_.reduce("k", kSearchBlock);
  const Expr index = block * kSearchBlock + k;
  const Element sum = sums_(row, block);
  (may_count ? sum.where(as_bound(may_count(row, block))) : sum) +=
      select(likely(index < length_), term_(row, min(likely(index), length_ - 1)), 0);
}

Tensor RunningTotal::totals(const Loop& row) {
  Tensor total = op_.stage("total");
  total(row) += sums_(row, op_.reduce("block", blocks_));
  return total;
}

Expr RunningTotal::first_above(const Index& loops, const Expr& row, const Expr& target) {
  const Loop block = op_.reduce("block", blocks_), k = op_.reduce("k", min(length_, kSearchBlock));
  Tensor wanted = op_.stage("target");
  wanted(loops) = target;
  const Crossing coarse =
      find_crossing(op_.stage("block")(loops), block, sums_(row, block), wanted(loops));
  const Expr start = clamp(coarse.step, 0, blocks_ - 1) * kSearchBlock;
  const Expr term = select(start + k < length_, term_(row, min(start + k, length_ - 1)), 0);
  const Crossing fine =
      find_crossing(op_.stage("position")(loops), k, term, wanted(loops) - coarse.before);
  return clamp(start + fine.step, 0, length_ - 1);
}

Tensor largest_keys(Op& op, const Loop& row, const Expr& length, const RowValues& key) {
  const Loop block = op.loop("block", count_blocks(length)), k = op.reduce("k", kSearchBlock);
  Tensor largest = op.stage("largest");
  largest(row, block).maximize(key(row, min(likely(block * kSearchBlock + k), length - 1)));
  return largest;
}

// Each round finds one more byte of the key, from a histogram of the keys that share the bytes so
// far. Few blocks have any of those, so the later rounds read little.
Selected radix_select(Op op, const Loop& row, const Selection& in) {
  constexpr int kBins = 256;
  const Loop bin = op.loop("bin", kBins), from_top = op.reduce("bin", kBins);
  const Loop block = op.reduce("block", count_blocks(in.length)), k = op.reduce("k", kSearchBlock);
  const Expr index = min(block * kSearchBlock + k, in.length - 1), weight = in.weight(row, index);
  Selected found{Expr(0U), cast(weight.type(), 0)};
  for (int shift = 24; shift >= 0; shift -= 8) {
    const std::string round = std::to_string(4 - (shift / 8));
    const Expr matters = in.enabled && in.largest(row, block) >= max(found.key, in.least);
    const Expr digit =
        cast<int>(min((in.key(row, index) - found.key) >> shift, Expr(uint32_t{kBins})));
    Tensor histogram = op.stage("histogram" + round);
    const Expr end = select(matters, in.length - block * kSearchBlock, 0);
    histogram(row, bin).where(as_bound(matters) && k < end && bin == digit) += weight;

    const Crossing crossing =
        find_crossing(op.stage("digit" + round)(row), from_top,
                      histogram(row, kBins - 1 - from_top), in.target - found.above);
    Tensor key = op.stage("key" + round), above = op.stage("above" + round);
    key(row) = found.key + (cast<uint32_t>(kBins - 1 - crossing.step) << shift);
    above(row) = found.above + crossing.before;
    found = {key(row), above(row)};
  }
  return {select(in.enabled, found.key, 0), found.above};
}

// Each of k runs of blocks has a largest key, so the kth largest is at least the least of those.
// Few blocks reach that.
Selected kth_largest(Op op, const Loop& row, const Expr& length, const RowValues& key,
                     const Tensor& largest, const Expr& k, const Expr& enabled) {
  const Expr blocks = count_blocks(length), runs = max(min(k, blocks), 1),
             run_length = blocks / max(k, 1);
  const Loop run = op.loop("run", runs), block = op.reduce("block", run_length);
  Tensor of_run = op.stage("of_run"), least = op.stage("least");
  of_run(row, run).maximize(largest(row, min(run * run_length + block, blocks - 1)));
  least(row).minimize(of_run(row, op.reduce("run", runs)));
  const RowValues one = [](const Expr&, const Expr&) { return 1; };
  return radix_select(op, row, {length, key, one, largest, k - 1, least(row), enabled});
}

RaggedTiles::RaggedTiles(Op& op, const Expr& segments, const Expr& items, const Expr& tile_size,
                         const std::function<Expr(const Expr&)>& length)
    : tiles(min(items - segments, items / tile_size) + segments),
      segments_(segments),
      places_(op.stage("places")) {
  const Loop tile = op.loop("tile", tiles), segment = op.reduce("segment", segments);
  // The state starts with how many tiles the segments so far have.
  places_(tile).fold(
      {0, 0, 0, 0},
      [&](const Index& state) {
        const Expr own = max(length(segment), 0), start = (tile - state[0]) * tile_size,
                   inside = 0 <= start && start < own;
        return Index{state[0] + (own + tile_size - 1) / tile_size,
                     select(inside, segment, state[1]), select(inside, start, state[2]),
                     select(inside, min(own - start, tile_size), state[3])};
      },
      true);
}

}  // namespace halyard
