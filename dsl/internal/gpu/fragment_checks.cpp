// What a stage in fragments needs of its layout.
#include "base/text.h"
#include "dsl/internal/gpu/layout.h"
#include "dsl/internal/ir/factors.h"

namespace halyard::internal::gpu {
namespace {

// All the lanes of a warp take part in a shuffle or a product, and no warp is spare.
void check_whole_warps(const Layout& layout, const LaunchLayout& launch, const Stage& stage) {
  const Nest& nest = layout.nest;
  Expr team = launch.threads;
  const Stage* owner = nullptr;
  for (const Place& place : nest.loops_around(stage)) {
    const Stage& own = nest.stage(place.stage);
    if (std::exchange(owner, &own) != &own && home_of(own) == Home::shared) team = launch.threads;
    const LoopLayout& loop = layout.of(own).loops[nest.depth(place)];
    if (!loop.is_threads() || loop.lane.defined()) continue;
    if (loop.reduces || as_constant(loop.team).value_or(1) % kWarp != 0 ||
        !same_value(loop.extent * loop.team, team)) {
      fail("{} is in fragments, so {} must share all of its {} threads out in whole warps",
           stage.name, loop.variable, size_text(team));
    }
    team = loop.team;
  }
  if (as_constant(team).value_or(1) % kWarp != 0)
    fail("{} is in fragments, so a thread block must have whole warps", stage.name);
}

void check_tile(const Stage& stage, const StageLayout& own) {
  const FragmentAxes axes = stage.fragments.value_or(FragmentAxes{});
  int64_t states = std::ranges::count(own.same_in_row, false);
  for (size_t depth = std::min(stage.fragment_depth(), own.first_reduction());
       depth < own.loops.size(); ++depth) {
    const LoopLayout& loop = own.loops[depth];
    if (loop.is_threads() || (loop.reduces && depth < stage.fragment_depth())) continue;
    states = std::min<int64_t>(states * as_constant(loop.extent).value_or(INT32_MAX), INT32_MAX);
    if (states > kMaxRegisters) {
      fail(
          "{} runs {} times, and a lane has registers for {} values of fragments: split it, or "
          "compute {} further in",
          loop.variable, size_text(loop.extent), kMaxRegisters, stage.name);
    }
  }
  for (size_t i = 0; own.home == Home::fragments && i < stage.axes.size(); ++i) {
    const std::string& name = stage.axes[i].name;
    const int multiple = name == axes.rows || name == axes.cols ? 8 : 1;
    if (!as_constant(own.extent[i]) || as_constant(own.extent[i]).value_or(0) % multiple != 0) {
      fail("{} is in fragments, so it needs a constant multiple of {} along {}, not {}", stage.name,
           multiple, name, size_text(own.extent[i]));
    }
  }
}

// Fragments are written with no guards, so the loops must end where the region does.
void check_no_overrun(const Stage& stage, const StageLayout& own) {
  ir::Scope<ir::Interval> loops;
  for (const LoopLayout& loop : own.loops) loops.push(loop.variable, {0, loop.extent - 1});
  for (size_t i = 0; i < stage.axes.size(); ++i) {
    const std::string& name = stage.axes[i].name;
    const Expr last =
        ir::bounds_of_expr_in_scope(difference(own.values.at(name), own.min[i]), loops).max;
    if (!ir::can_prove(last < own.extent[i])) {
      fail(
          "{} is in fragments, so its splits must divide the {} values of {} that are needed at a "
          "time",
          stage.name, size_text(own.extent[i]), name);
    }
  }
}

// A tile that ldmatrix reads is taken whole, so it must have zeros for the terms that are left out.
void check_operand(const Layout& layout, const Stage& sum, const Read& read) {
  const Stage& stage = layout.nest.stage(read.name);
  const FragmentAxes axes = sum.fragments.value_or(FragmentAxes{});
  const std::string last = read.index.empty() ? "" : as_loop(read.index.back());
  const int row_bytes =
      Layout::storage_type(stage).bytes() *
      (read.index.empty() ? 1 : as_constant(layout.of(stage).extent.back()).value_or(1));
  const bool along_a_loop =
      !last.empty() && (last == axes.rows || last == axes.cols ||
                        sum.origins_of(sum.tensorized.value_or("")).contains(last));
  if (!along_a_loop || row_bytes % 16 != 0 || stage.storage.swizzle % 16 != 0 ||
      Layout::storage_type(stage).bytes() != bytes_of(sum.intrinsic->operand)) {
    fail(
        "{} is an operand of {}, so its last axis must be a loop of the tile, in its type and in "
        "whole groups of 16 bytes",
        stage.name, sum.name);
  }
  const auto ends_with = [&](const Axis& reduction) {
    const auto at = std::ranges::find(read.index, reduction.name, as_loop);
    return at != read.index.end() &&
           same_value(stage.axes[at - read.index.begin()].extent, reduction.extent);
  };
  if (!layout.of(sum).conditions.empty() || !std::ranges::all_of(sum.reductions, ends_with))
    fail("{} is in shared memory, so {} must sum all of it", stage.name, sum.name);
}

void check_product(const Layout& layout, const Stage& stage) {
  const std::vector<LoopLayout>& loops = layout.of(stage).loops;
  const LoopLayout &depth = loops[stage.fragment_depth() - 1],
                   &rows = loops[stage.fragment_depth()];
  constexpr int kDeepest = 512;
  if (const int terms = as_constant(depth.extent).value_or(1);
      terms % stage.intrinsic->k != 0 || terms > kDeepest) {
    fail("{} runs {} times, expected a constant multiple of {}, up to {}", depth.variable,
         size_text(depth.extent), stage.intrinsic->k, kDeepest);
  }
  if (as_constant(rows.extent).value_or(1) % 2 != 0)
    fail("a warp must have a multiple of {} rows of {}", stage.intrinsic->m, stage.name);
  for (const Expr& factor : factors_along(stage, "")) {
    const auto read = as_read(factor);
    if (read && layout.nest.definition->readable(read->name) < 0 &&
        layout.of(layout.nest.stage(read->name)).is_operand)
      check_operand(layout, stage, *read);
  }
}

}  // namespace

void check_fragments(const Layout& layout, const LaunchLayout& launch, const Stage& stage) {
  check_whole_warps(layout, launch, stage);
  check_tile(stage, layout.of(stage));
  if (layout.of(stage).home == Home::fragments) check_no_overrun(stage, layout.of(stage));
  if (stage.tensorized) check_product(layout, stage);
}

}  // namespace halyard::internal::gpu
