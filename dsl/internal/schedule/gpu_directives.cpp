#include <bit>

#include "base/text.h"
#include "dsl/internal/ir/sizes.h"
#include "dsl/internal/ir/threads.h"
#include "dsl/internal/schedule/directives.h"

namespace halyard::internal {
namespace {

constexpr int kVectorsInLine = 8;

void bind(Nest& nest, const Place& loop, Level::Kind kind) {
  require_serial(nest, loop);
  nest.level(nest.canonical(loop)).kind = kind;
}

// As many of them as the target has.
int usable_threads(const Nest& nest, int threads) {
  if (threads < 1 || !std::has_single_bit(static_cast<unsigned>(threads)))
    fail("the number of threads is {}, expected a power of two", threads);
  return std::min(threads, nest.target.max_threads());
}

// These give the three loops of gpu_spread. Here, adjacent threads take adjacent iterations.
Places spread_evenly(Nest& nest, const Place& loop, int threads, int each) {
  const Expr shares = (nest.level(loop).extent + (each - 1)) / each;
  const Places turns = split_by(nest, loop, fit(shares, threads));
  const Places rounds = split(nest, turns[0], each);
  return {rounds[0], rounds[1], turns[1]};
}

// Here they do so in groups that fill a cache line, and a group's lines are adjacent. So a thread's
// addresses differ by constants, which need no registers.
Places spread_lines(Nest& nest, const Place& loop, int threads, int each) {
  const Places lines = split(nest, loop, kVectorsInLine), own = split(nest, lines[0], each);
  const Places groups =
      split_by(nest, own[0], fit(nest.level(own[0]).extent, threads / kVectorsInLine));
  reorder(nest, {own[1], groups[1]});
  return {groups[0], own[1], fuse(nest, {groups[1], lines[1]})};
}

}  // namespace

void gpu_blocks(Nest& nest, const Place& loop) {
  if (nest.level(loop).reduces)
    fail("{} is a reduction, whose thread blocks would race: rfactor it first", loop.text());
  bind(nest, loop, Level::Kind::blocks);
}

void gpu_reverse(Nest& nest, const Place& loop) {
  Level& level = nest.level(nest.canonical(loop));
  if (level.kind != Level::Kind::blocks)
    fail("{} is not a loop over thread blocks: call gpu_blocks first", loop.text());
  level.reversed = true;
}

Place gpu_threads(Nest& nest, const Place& loop, std::optional<int> count) {
  const Places parts = within(loop.text(), [&] {
    return constant_part(nest, loop, count, "number of threads", nest.target.max_threads());
  });
  bind(nest, parts[1], Level::Kind::threads);
  return parts[0];
}

Place gpu_lanes(Nest& nest, const Place& loop, std::optional<int> count) {
  const Places parts = within(
      loop.text(), [&] { return constant_part(nest, loop, count, "number of lanes", kWarp); });
  bind(nest, parts[1], Level::Kind::lanes);
  return parts[0];
}

Places gpu_tile(Nest& nest, const Place& loop, int threads) {
  Places made = split(nest, loop, threads);
  gpu_blocks(nest, made[0]);
  gpu_threads(nest, made[1], {});
  return made;
}

Places gpu_tile_2d(Nest& nest, const Place& a, const Place& b, int a_size, int b_size) {
  Places made = tile(nest, a, b, a_size, b_size);
  for (const int i : {0, 1}) {
    gpu_blocks(nest, made[i]);
    gpu_threads(nest, made[2 + i], {});
  }
  return made;
}

Places gpu_spread(Nest& nest, const Place& loop, int threads, std::optional<int> given) {
  const int each = given.value_or(1);
  if (each < 1) fail("each is {}, expected at least 1", each);
  const int most = usable_threads(nest, threads);
  const std::vector<Level>& levels = nest.stage(loop.stage).levels;
  const bool of_vectors =
      nest.depth(loop) + 2 == std::ssize(levels) && levels.back().kind == Level::Kind::vectorized;
  const Places made = of_vectors && each > 1 && most >= kVectorsInLine
                          ? spread_lines(nest, loop, most, each)
                          : spread_evenly(nest, loop, most, each);
  unroll(nest, made[1], {});
  bind(nest, made[2], Level::Kind::threads);
  nest.level(made[0]).spread = nest.level(made[1]).spread = true;
  return {rename(nest, made[0], loop.loop + "_round"), rename(nest, made[1], loop.loop + "_each"),
          rename(nest, made[2], loop.loop + "_thread")};
}

Places gpu_pack(Nest& nest, const Place& loop, int threads) {
  const Expr inside =
      ir::simplify(max(threads_inside(nest, loop), threads_to_come(nest, nest.stage(loop.stage))));
  Places parts = split_by(nest, loop, ir::simplify(max(usable_threads(nest, threads) / inside, 1)));
  gpu_blocks(nest, parts[0]);
  bind(nest, parts[1], Level::Kind::threads);
  return parts;
}

const Declare kGpuBlocksDirective("gpu_blocks", "loop", gpu_blocks, For::gpu);
const Declare kGpuReverseDirective("gpu_reverse", "loop", gpu_reverse, For::gpu);
const Declare kGpuThreadsDirective("gpu_threads", "loop, count", gpu_threads, For::gpu);
const Declare kGpuLanesDirective("gpu_lanes", "loop, count", gpu_lanes, For::gpu);
const Declare kGpuTileDirective("gpu_tile", "loop, threads", gpu_tile, For::gpu);
const Declare kGpuSpreadDirective("gpu_spread", "loop, threads, each", gpu_spread, For::gpu);
const Declare kGpuPackDirective("gpu_pack", "loop, threads", gpu_pack, For::gpu);
const Declare kGpuTile2DDirective("gpu_tile", "a, b, a_size, b_size", gpu_tile_2d, For::gpu);

}  // namespace halyard::internal
