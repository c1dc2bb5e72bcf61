#include <bit>

#include "base/text.h"
#include "dsl/internal/ir/sizes.h"
#include "dsl/internal/schedule/directives.h"

namespace halyard::internal {
namespace {

// Of all of a stage's factors. Rounding an extent up to it must not overflow.
constexpr int64_t kMaxProduct = INT32_MAX - runtime::kMaxExtent;
constexpr size_t kMaxLoops = 16;
constexpr size_t kMaxTransforms = 32;
// Of the copies of a stage's body: lanes, times each unrolled loop.
constexpr int kMaxCopies = 1024;
constexpr int kMaxUnrolled = 64;
constexpr int kMaxLanes = 256;

std::string free_loop_name(const Stage& stage, std::string name) {
  if (stage.transforms.size() >= kMaxTransforms) {
    fail("{} has been split and fused {} times, which is the limit", stage.name, kMaxTransforms);
  }
  const auto taken = [&](const Transform& t) {
    return t.whole == name || t.outer == name || t.inner == name;
  };
  while (index_of(stage.levels, name) >= 0 || std::ranges::any_of(stage.transforms, taken))
    name += "_";
  return name;
}

Place fuse_two(Nest& nest, const Place& a, const Place& b) {
  for (const Place& loop : {a, b}) {
    require_serial(nest, loop);
    require_unshared(nest, loop);
  }
  Stage& stage = nest.stage(a.stage);
  const int depth = nest.depth(a);
  if (a.stage != b.stage || nest.depth(b) != depth + 1) {
    fail("{} is not the loop just inside {}: reorder them first", b.text(), a.text());
  }
  const Level outer = stage.levels[depth], inner = stage.levels[depth + 1];
  if (outer.reduces != inner.reduces)
    fail("only one of {} and {} is a reduction", a.text(), b.text());
  Level whole{free_loop_name(stage, outer.name + "_" + inner.name),
              ir::simplify(outer.extent * inner.extent), outer.reduces, outer.origins};
  whole.origins.insert(inner.origins.begin(), inner.origins.end());
  whole.interiors = outer.interiors | inner.interiors;
  stage.transforms.push_back(
      {false, whole.name, outer.name, inner.name, inner.extent, outer.extent, whole.reduces});
  stage.levels.erase(stage.levels.begin() + depth);
  stage.levels[depth] = whole;
  for (const Place& loop : {a, b}) move_attachments(nest, loop, {stage.name, whole.name});
  return {stage.name, whole.name};
}

void mark(Nest& nest, const Place& loop, Level::Kind kind) {
  nest.level(loop).kind = kind;
  int64_t copies = 1, unrolled = 1;
  for (const Place& around : nest.loops_around(nest.stage(loop.stage))) {
    const Level& level = nest.level(around);
    if (level.kind == Level::Kind::unrolled) unrolled *= as_constant(level.extent).value_or(1);
    if (level.kind >= Level::Kind::vectorized) copies *= as_constant(level.extent).value_or(1);
  }
  if (copies > kMaxCopies || unrolled > kMaxUnrolled) {
    fail("that would unroll {} {} times, for {} values at once; the limits are {} and {}",
         loop.stage, unrolled, copies, kMaxUnrolled, kMaxCopies);
  }
}

void move_innermost(Nest& nest, const Place& loop) {
  auto& levels = nest.stage(loop.stage).levels;
  const auto it = levels.begin() + nest.depth(loop);
  std::rotate(it, it + 1, levels.end());
}

// A vector of a fused loop could span two rows, so each lane would be a load of its own. This takes
// the vectors from the fusion's inner loop instead, and fuses what is left. `parts` are the two
// loops that vectorize() has just made, of the fused loop or of the inner part of one split of it.
void keep_vectors_in_rows(Nest& nest, const Places& parts, int lanes) {
  Stage& stage = nest.stage(parts[0].stage);
  std::vector<Transform>& all = stage.transforms;
  const Transform last = all.back();
  const auto chunks = std::ranges::find_if(
      all, [&](const Transform& t) { return t.is_split && t.inner == last.whole; });
  const bool in_chunks = chunks != all.end();
  if (in_chunks && (as_constant(chunks->factor).value_or(1) % lanes != 0 ||
                    index_of(stage.levels, chunks->outer) < 0))
    return;
  const std::string fused = in_chunks ? chunks->whole : last.whole;
  const auto fusion = std::ranges::find_if(
      all, [&](const Transform& t) { return !t.is_split && t.whole == fused; });
  // Halide handles a constant row by itself, and one that is shorter than a vector is meant to be
  // joined.
  if (fusion == all.end() || as_constant(fusion->factor)) return;

  Transform row = last;
  row.whole = fusion->inner;
  row.extent = fusion->factor;
  row.outer = free_loop_name(stage, row.whole + "_vectors");
  nest.level(parts[1]).origins = stage.origins_of(row.whole);
  fusion->inner = row.outer;
  fusion->factor = ir::simplify(divide_up(row.extent, lanes));
  const Expr vectors = ir::simplify(fusion->extent * fusion->factor);
  if (in_chunks) {
    *chunks = {true,    fused,       chunks->outer, last.outer, nest.level(parts[0]).extent,
               vectors, last.reduces};
    nest.level({stage.name, chunks->outer}).extent =
        ir::simplify(divide_up(vectors, chunks->factor));
  } else {
    fusion->whole = last.outer;
    nest.level(parts[0]).extent = vectors;
  }
  const auto position = fusion - all.begin();
  all.pop_back();
  all.insert(all.begin() + position, row);
}

}  // namespace

void check_factor(const char* what, int value, int most) {
  if (value < 1 || value > most) fail("the {} is {}, expected 1 to {}", what, value, most);
}

Places split_by(Nest& nest, const Place& loop, const Expr& factor, const Expr& outer_bound) {
  require_serial(nest, loop);
  require_unshared(nest, loop);
  Stage& stage = nest.stage(loop.stage);
  if (stage.levels.size() >= kMaxLoops)
    fail("{} has {} loops, which is the limit", stage.name, kMaxLoops);
  // One that divides a constant extent rounds nothing up.
  const auto rounding = [](const Expr& extent, const Expr& by) {
    const int64_t size = constant_bound(by).value_or(1);
    return as_constant(by) && as_constant(extent).value_or(1) % size == 0 ? 1 : size;
  };
  int64_t product = rounding(nest.level(loop).extent, factor);
  for (const Transform& t : stage.transforms)
    product *= t.is_split ? rounding(t.extent, t.factor) : 1;
  if (product > kMaxProduct)
    fail("the factors of {} multiply to {}, past the limit of {}", stage.name, product,
         kMaxProduct);
  const int depth = nest.depth(loop);
  const Level whole = stage.levels[depth];
  Level outer = whole, inner = whole;
  outer.spread = inner.spread = false;
  outer.name = free_loop_name(stage, whole.name + "_outer");
  outer.extent = ir::simplify((whole.extent + (factor - 1)) / factor);
  outer.bound = outer_bound;
  inner.name = free_loop_name(stage, whole.name + "_inner");
  inner.extent = factor;
  inner.bound = {};
  stage.transforms.push_back(
      {true, whole.name, outer.name, inner.name, factor, whole.extent, whole.reduces});
  stage.levels[depth] = inner;
  stage.levels.insert(stage.levels.begin() + depth, outer);
  move_attachments(nest, loop, {stage.name, inner.name});
  return {{stage.name, outer.name}, {stage.name, inner.name}};
}

Places constant_part(Nest& nest, const Place& loop, std::optional<int> count, const char* what,
                     int most) {
  require_serial(nest, loop);
  require_unshared(nest, loop);
  const Expr extent = nest.level(loop).extent;
  if (!count && !as_constant(extent)) {
    fail("{} runs {} times, which is not a constant: give the {}", loop.text(), to_text(extent),
         what);
  }
  check_factor(what, count.value_or(as_constant(extent).value_or(0)), most);
  return count ? split_by(nest, loop, *count) : Places{loop, loop};
}

Place rename(Nest& nest, const Place& loop, const std::string& name) {
  Stage& stage = nest.stage(loop.stage);
  Place renamed{stage.name, free_loop_name(stage, name)};
  nest.level(loop).name = renamed.loop;
  for (Transform& t : stage.transforms) {
    if (t.whole == loop.loop) t.whole = renamed.loop;
    if (t.outer == loop.loop) t.outer = renamed.loop;
    if (t.inner == loop.loop) t.inner = renamed.loop;
  }
  move_attachments(nest, loop, renamed);
  return renamed;
}

void require_serial(const Nest& nest, const Place& loop) {
  const Level::Kind kind = nest.level(nest.canonical(loop)).kind;
  if (kind != Level::Kind::serial) fail("{} is {} already", loop.text(), name_of(kind));
}

void require_unshared(const Nest& nest, const Place& loop) {
  for (const Stage* member : nest.group(nest.stage(loop.stage))) {
    if (member->with && (member->name == loop.stage || member->with->stage == loop.stage) &&
        nest.depth(loop) <= nest.depth(*member->with)) {
      fail("{} and {} share the loop {}: arrange it before compute_with", member->name,
           member->with->stage, loop.loop);
    }
  }
}

Places split(Nest& nest, const Place& loop, int factor) {
  check_factor("factor", factor, kMaxFactor);
  return split_by(nest, loop, factor);
}

Places split_into(Nest& nest, const Place& loop, int parts) {
  check_factor("number of parts", parts, kMaxFactor);
  const Expr extent = nest.level(loop).extent;
  // Never 0, and with no max() in it, which Halide would simplify differently in different places.
  return split_by(nest, loop, (extent / parts) + 1, min(extent, parts));
}

Place fuse(Nest& nest, const Places& loops) {
  Place fused = loops[0];
  for (size_t i = 1; i < loops.size(); ++i) fused = fuse_two(nest, fused, loops[i]);
  return fused;
}

void reorder(Nest& nest, const Places& loops) {
  Stage& stage = nest.stage(loops[0].stage);
  std::set<int> depths;
  std::vector<Level> levels;
  for (const Place& loop : loops) {
    if (loop.stage != stage.name)
      fail("{} and {} belong to different stages", loops[0].text(), loop.text());
    if (!depths.insert(nest.depth(loop)).second) fail("{} is named twice", loop.text());
    require_unshared(nest, loop);
    levels.push_back(nest.level(loop));
  }
  const auto steps = [&] {
    std::vector<Level> reducing = stage.levels;
    std::erase_if(reducing, [](const Level& level) { return !level.reduces; });
    return names_of(reducing);
  };
  const std::vector<std::string> before = steps();
  for (size_t i = 0; const int depth : depths) stage.levels[depth] = levels[i++];
  if (stage.is_ordered() && steps() != before)
    fail("{} is a fold, whose steps are in order", stage.name);
  for (size_t i = 0; i + 1 < stage.levels.size(); ++i) {
    if (stage.levels[i].kind == Level::Kind::vectorized) {
      fail("{}.{} is vectorized, and must stay innermost", stage.name, stage.levels[i].name);
    }
  }
}

Places tile(Nest& nest, const Place& a, const Place& b, int a_size, int b_size) {
  if (a == b) fail("{} is named twice", a.text());
  const Places as = split(nest, a, a_size), bs = split(nest, b, b_size);
  Places order = {as[0], bs[0], as[1], bs[1]};
  reorder(nest, order);
  return order;
}

Place unroll(Nest& nest, const Place& loop, std::optional<int> count) {
  const Places parts = constant_part(nest, loop, count, "count", kMaxUnrolled);
  mark(nest, parts[1], Level::Kind::unrolled);
  return parts[0];
}

Place pipeline(Nest& nest, const Place& loop, std::optional<int> depth) {
  return unroll(nest, loop, depth.value_or(2));
}

Place vectorize(Nest& nest, const Place& loop, std::optional<int> lanes) {
  const Level& innermost = nest.stage(loop.stage).levels.back();
  if (innermost.kind == Level::Kind::vectorized)
    fail("{}.{} is vectorized already", loop.stage, innermost.name);
  Places parts = constant_part(nest, loop, lanes, "number of lanes", kMaxLanes);
  const int width = as_constant(nest.level(parts[1]).extent).value_or(0);
  const int least = nest.target.is_gpu() ? 1 : 2;
  if (width < least || (width & (width - 1)) != 0)
    fail("the number of lanes is {}, expected a power of two from {}", width, least);
  if (lanes && !nest.target.is_gpu()) keep_vectors_in_rows(nest, parts, width);
  move_innermost(nest, parts[1]);
  // A GPU's vectors are only for loads and stores.
  if (nest.level(parts[1]).reduces && !nest.target.is_gpu()) {
    parts[0].stage = accumulate_in_lanes(nest, parts[1]);
    mark(nest, {parts[0].stage, parts[1].loop}, Level::Kind::vectorized);
  }
  mark(nest, parts[1], Level::Kind::vectorized);
  return parts[0];
}

void parallel(Nest& nest, const Place& loop) {
  require_serial(nest, loop);
  nest.level(nest.canonical(loop)).kind = Level::Kind::parallel;
  if (nest.level(loop).reduces) {
    fail("{} is a reduction, whose iterations would race: rfactor it first", loop.text());
  }
}

void specialize_interior(Nest& nest, const Places& loops) {
  constexpr int kMostCopies = 4;
  unsigned taken = 0;
  for (const Level& level : nest.stage(loops[0].stage).levels) taken |= level.interiors;
  if (std::bit_width(taken) == kMostCopies)
    fail("{} has {} such copies, which is the limit", loops[0].stage, kMostCopies);
  for (const Place& loop : loops) {
    Level& level = nest.level(loop);
    if (loop.stage != loops[0].stage)
      fail("{} and {} are loops of different stages", loops[0].text(), loop.text());
    if (level.kind >= Level::Kind::vectorized)
      fail("{} is {}: name the loop over its tiles", loop.text(), name_of(level.kind));
    level.interiors |= 1U << std::bit_width(taken);
  }
}

const Declare kSplitDirective("split", "loop, factor", split);
const Declare kSplitIntoDirective("split_into", "loop, parts", split_into);
const Declare kTileDirective("tile", "a, b, a_size, b_size", tile);
const Declare kFuseDirective("fuse", "loops", fuse);
const Declare kReorderDirective("reorder", "loops", reorder);
const Declare kUnrollDirective("unroll", "loop, count", unroll);
const Declare kPipelineDirective("pipeline", "loop, depth", pipeline);
const Declare kVectorizeDirective("vectorize", "loop, lanes", vectorize);
const Declare kParallelDirective("parallel", "loop", parallel, For::cpu);
const Declare kInteriorDirective("specialize_interior", "loops", specialize_interior, For::cpu);

}  // namespace halyard::internal
