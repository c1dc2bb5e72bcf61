// Splitting a reduction into partial results and their combination.
#include <bit>

#include "base/text.h"
#include "dsl/internal/schedule/directives.h"

namespace halyard::internal {
namespace {

constexpr int kMaxPairwise = 64;

// Rewrites a stage in terms of its reduction loops as they are now, as if it had been defined so.
void absorb_transforms(Stage& stage) {
  stage.condition = stage.clamped_condition();
  for (const Transform& t : stage.transforms) {
    if (!t.reduces) continue;
    std::map<std::string, Expr> values;
    Expr guard;
    if (t.is_split) {
      const Expr whole = (loop_variable(t.outer) * t.factor) + loop_variable(t.inner);
      const bool exact = ir::is_const_zero(ir::simplify(t.extent % t.factor));
      // As in Halide's own splits: the promise keeps producers from running past the end.
      values[t.whole] = exact ? whole : ir::promise_clamped(whole, whole, t.extent - 1);
      if (!exact) guard = likely(whole < t.extent);
    } else {
      values = t.parts();
    }
    const auto substitute = [&](const Expr& e) { return substitute_loops(values, e); };
    stage.rewrite_expressions(substitute);
    stage.rewrite_prefetches(substitute);
    if (guard.defined())
      stage.condition = stage.condition.defined() ? guard && stage.condition : guard;
  }
  std::erase_if(stage.transforms, [](const Transform& t) { return t.reduces; });
  stage.reductions.clear();
  for (Level& level : stage.levels) {
    if (!level.reduces) continue;
    stage.reductions.push_back({level.name, level.extent, 0, level.bound});
    // Only a tile is worth a copy of its loop for the tail of a vector.
    if (std::ranges::none_of(stage.axes, &Axis::whole)) level.origins.clear();
    level.origins.insert(level.name);
  }
}

// Leaves `loop` as the stage's only reduction, over a new stage that has it as an axis.
Stage& factor_out(Nest& nest, const Place& loop, const char* suffix) {
  require_serial(nest, loop);
  Stage& stage = nest.stage(loop.stage);
  if (!nest.level(loop).reduces) fail("{} is not a reduction", loop.text());
  if (stage.is_ordered())
    fail("{} is a {}, whose steps are in order", stage.name, stage.is_scan() ? "scan" : "fold");
  if (nest.group(stage).size() > 1)
    fail("{} shares its loops: split the reduction before compute_with", stage.name);
  if (stage.levels.back().reduces && stage.levels.back().kind == Level::Kind::vectorized) {
    fail("the reduction of {} is vectorized already", stage.name);
  }
  absorb_transforms(stage);

  Stage partial = stage;
  partial.name += suffix;
  partial.storage = {.space = stage.storage.space};
  const auto kept = partial.reductions.begin() + index_of(partial.reductions, loop.loop);
  // An innermost loop is also innermost in memory, and any other is outermost.
  const bool innermost = stage.levels.back().name == loop.loop;
  partial.axes.insert(innermost ? partial.axes.end() : partial.axes.begin(), *kept);
  stage.reductions = {*kept};
  partial.reductions.erase(kept);
  partial.levels[nest.depth(loop)].reduces = false;
  for (Write& write : partial.writes) write.index = partial.axis_variables();

  std::erase_if(stage.levels,
                [&](const Level& level) { return level.reduces && level.name != loop.loop; });
  stage.condition = {};
  stage.prefetches.clear();
  Stage& added = insert_stage(nest, std::move(partial), loop.stage);
  nest.stage(loop.stage).reduce_states(added.state_at(added.axis_variables()));
  return added;
}

}  // namespace

std::string rfactor(Nest& nest, const Place& loop) {
  const Stage& partial = factor_out(nest, loop, "_partial");
  for (const Level& level : partial.levels) {
    move_attachments(nest, {loop.stage, level.name}, {partial.name, level.name});
  }
  return partial.name;
}

std::string accumulate_in_lanes(Nest& nest, const Place& loop) {
  Stage& lanes = factor_out(nest, loop, "_lanes");
  const Stage& stage = nest.stage(loop.stage);
  // One set of accumulators at a time, so that they stay in registers.
  if (stage.levels.size() > 1)
    lanes.at = Place{stage.name, stage.levels[stage.levels.size() - 2].name};
  const std::vector<Level> before = lanes.levels;
  lanes.reset_levels();
  lanes.levels.resize(lanes.axes.size() - 1);
  for (const Level& level : before) {
    if (!level.reduces && level.name != loop.loop) continue;
    lanes.levels.push_back(level);
    move_attachments(nest, {loop.stage, level.name}, {lanes.name, level.name});
  }
  return lanes.name;
}

std::string reduce_pairwise(Nest& nest, const Place& loop, int count) {
  if (count < 2 || count > kMaxPairwise || !std::has_single_bit(static_cast<unsigned>(count)))
    fail("the count is {}, expected a power of two from 2 to {}", count, kMaxPairwise);
  const Places parts = split(nest, loop, count);
  // One partial result at a time, so that it stays in a register.
  reorder(nest, {parts[1], parts[0]});
  std::string partial = rfactor(nest, parts[1]);

  Stage& stage = nest.stage(loop.stage);
  const Index one = stage.as_merge(parts[1].loop)[0];
  std::vector<Index> states(count);
  for (int i = 0; i < count; ++i) {
    for (const Expr& e : one) states[i].push_back(substitute_loops({{parts[1].loop, i}}, e));
  }
  for (int half = count / 2; half > 0; half /= 2) {
    for (int i = 0; i < half; ++i) states[i] = stage.merge(states[i], states[i + half]);
  }
  for (size_t c = 0; c < stage.writes.size(); ++c) stage.writes[c].value = states[0][c];
  stage.levels.erase(stage.levels.begin() + nest.depth(parts[1]));
  stage.reductions.clear();
  stage.reducer.reset();
  if (stage.kind != Stage::Kind::fold) stage.kind = Stage::Kind::pure;
  return partial;
}

const Declare kRfactorDirective("rfactor", "loop", rfactor);
const Declare kPairwiseDirective("reduce_pairwise", "loop, count", reduce_pairwise, For::cpu);

}  // namespace halyard::internal
