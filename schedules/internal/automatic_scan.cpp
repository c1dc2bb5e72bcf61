// A scan along an outer axis of its reader, as in a state-space model. A task takes some vectors of
// the last axis through all the steps, so the states of the others are never in memory.
#include <ranges>

#include "base/text.h"
#include "dsl/internal/schedule/directives.h"
#include "schedules/internal/automatic.h"
#include "schedules/recipes.h"

namespace halyard::internal {
namespace {

// Copies an input once for each task, if the scan's vectors would gather it at every step.
void transpose_inputs(Schedule& s, const Stage& scan, const std::string& lanes, const Name& task,
                      const Size& width) {
  std::set<std::string> seen;
  for (const Read& read : scan.reads()) {
    const auto place = std::ranges::find(read.index, lanes, as_loop);
    const auto is_step = [&](const Expr& e) { return ir::expr_uses_var(e, scan.scanned); };
    if (nest_of(s).definition->readable(read.name) < 0 || read.index.end() - place < 2 ||
        std::ranges::any_of(read.index, is_step) || !seen.insert(read.name).second)
      continue;
    const StageLoops copy = s.buffer_at(read.name, task);
    const std::string own = stage_of(s, copy).axes[place - read.index.begin()].name;
    s.store(copy, {.order = {own}});
    move_inside(s, {copy[own]});
    s.vectorize(copy[own], width);
  }
}

}  // namespace

bool schedule_scan_cpu(Schedule& s, const std::string& name) {
  const Nest nest = nest_of(s);
  const Stage& top = nest.stage(name);
  const auto is_scan = [&](const Stage& stage) {
    return stage.is_scan() && nest.depends_on(top, stage);
  };
  const auto scan = std::ranges::find_if(nest.stages, is_scan);
  if (top.reduces() || top.axes.size() < 2 || std::ranges::count_if(nest.stages, is_scan) != 1)
    return false;
  Nest stepless = nest;
  stepless.stage(scan->name).scanned.clear();
  const IndexingLoops indexing = indexing_loops(stepless, stepless.stage(name));
  const std::string steps = indexing.at(scan->name)[index_of(scan->axes, scan->scanned)],
                    last = top.axes.back().name;

  // Producers come first. Each has a value of its own for all that a task does.
  std::vector<const Stage*> inside;
  for (const Stage& stage : std::views::reverse(nest.stages)) {
    const auto is_indexed = [&](const Axis& axis) {
      return std::ranges::count(indexing.at(stage.name), axis.name) == 1;
    };
    const auto is_inside = [&](const Stage* reader) {
      return reader == &top || std::ranges::count(inside, reader) > 0;
    };
    if (nest.depends_on(top, stage) && is_unscheduled(nest, stage) &&
        std::ranges::all_of(top.axes, is_indexed) &&
        std::ranges::all_of(nest.consumers(stage), is_inside))
      inside.insert(inside.begin(), &stage);
  }
  if (steps.empty() || steps == last || std::ranges::count(inside, &*scan) == 0) return false;

  const Size width = s.knob("scan_vectors", {2, 1, 4}) * s.lanes();
  const StageLoops own = s.get_loops()[name];
  const Name tiles = s.vectorize(own[last], width);
  move_inside(s, {tiles, own[steps], own.loops().back()});
  const Name task = parallel_through(s, own, tiles);
  for (const Stage* stage : inside) {
    const std::vector<std::string>& loops = indexing.at(stage->name);
    const std::string lanes = stage->axes[std::ranges::find(loops, last) - loops.begin()].name;
    s.compute_at(stage->name, nest.depends_on(*stage, *scan) ? own[steps] : task);
    if (lanes != stage->axes.back().name) s.store(stage->name, {.order = {lanes}});
    const StageLoops producer = s.get_loops()[stage->name];
    std::vector<Name> order;
    for (const Axis& axis : stage->axes) {
      if (axis.name != lanes) order.push_back(producer[axis.name]);
    }
    if (stage == &*scan) move_inside(s, order);
    s.vectorize(producer[lanes], width);
    move_inside(s, {producer[lanes + "_inner"]});
    if (stage == &*scan) transpose_inputs(s, *scan, lanes, task, width);
  }
  return true;
}

}  // namespace halyard::internal
