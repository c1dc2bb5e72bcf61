#include "dsl/internal/directives.h"

#include <bit>

#include "dsl/internal/gpu/layout.h"
#include "dsl/internal/text.h"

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
  const Places turns = split_by(nest, loop, gpu::fit(shares, threads));
  const Places rounds = split(nest, turns[0], each);
  return {rounds[0], rounds[1], turns[1]};
}

// Here they do so in groups that fill a cache line, and a group's lines are adjacent. So a thread's
// addresses differ by constants, which need no registers.
Places spread_lines(Nest& nest, const Place& loop, int threads, int each) {
  const Places lines = split(nest, loop, kVectorsInLine), own = split(nest, lines[0], each);
  const Places groups =
      split_by(nest, own[0], gpu::fit(nest.level(own[0]).extent, threads / kVectorsInLine));
  reorder(nest, {own[1], groups[1]});
  return {groups[0], own[1], fuse(nest, {groups[1], lines[1]})};
}

}  // namespace

void gpu_blocks(Nest& nest, const Place& loop) {
  if (nest.level(loop).reduces)
    fail("{} is a reduction, whose blocks would race: rfactor it first", loop.text());
  bind(nest, loop, Level::Kind::blocks);
}

Place gpu_threads(Nest& nest, const Place& loop, int count, Level::Kind kind) {
  const bool lanes = kind == Level::Kind::lanes;
  const Places parts = within(loop.text(), [&] {
    return constant_part(nest, loop, count, lanes ? "number of lanes" : "number of threads",
                         lanes ? gpu::kWarp : nest.target.max_threads());
  });
  bind(nest, parts[1], kind);
  return parts[0];
}

Places gpu_tile(Nest& nest, const Places& loops, const std::vector<int>& sizes) {
  if (loops.size() != sizes.size()) fail("each loop needs a size");
  Places made = loops.size() == 1 ? split(nest, loops[0], sizes[0])
                                  : tile(nest, loops[0], loops[1], sizes[0], sizes[1]);
  for (size_t i = 0; i < loops.size(); ++i) {
    gpu_blocks(nest, made[i]);
    gpu_threads(nest, made[loops.size() + i], 0, Level::Kind::threads);
  }
  return made;
}

Places gpu_spread(Nest& nest, const Place& loop, int threads, int each) {
  if (each < 1) fail("each is {}, expected at least 1", each);
  const int most = usable_threads(nest, threads);
  const std::vector<Level>& levels = nest.stage(loop.stage).levels;
  const bool of_vectors =
      nest.depth(loop) + 2 == std::ssize(levels) && levels.back().kind == Level::Kind::vectorized;
  const Places made = of_vectors && each > 1 && most >= kVectorsInLine
                          ? spread_lines(nest, loop, most, each)
                          : spread_evenly(nest, loop, most, each);
  unroll(nest, made[1], 0);
  bind(nest, made[2], Level::Kind::threads);
  nest.level(made[0]).spread = nest.level(made[1]).spread = true;
  return {rename(nest, made[0], loop.loop + "_round"), rename(nest, made[1], loop.loop + "_each"),
          rename(nest, made[2], loop.loop + "_thread")};
}

Places gpu_pack(Nest& nest, const Place& loop, int threads) {
  const Expr inside = ir::simplify(
      max(gpu::threads_inside(nest, loop), gpu::threads_to_come(nest, nest.stage(loop.stage))));
  Places parts = split_by(nest, loop, ir::simplify(max(usable_threads(nest, threads) / inside, 1)));
  gpu_blocks(nest, parts[0]);
  bind(nest, parts[1], Level::Kind::threads);
  return parts;
}

void store_in(Nest& nest, const std::string& name, const std::string& memory) {
  intermediate(nest, name).memory =
      static_cast<Memory>(parse_choice("memory", memory, {"registers", "shared"}));
}

}  // namespace halyard::internal
