// What a GPU cannot run, or would race on.
#include <bit>
#include <ranges>

#include "base/text.h"
#include "dsl/internal/gpu/layout.h"
#include "runtime/kernel.h"

namespace halyard::internal::gpu {
namespace {

// Each has up to three entries.
constexpr int kMaxLaunches = runtime::kMaxGpuEntries / 3;

std::vector<Place> own_loops(const Stage& stage) {
  std::vector<Place> loops;
  for (const Level& level : stage.levels) loops.push_back({stage.name, level.name});
  return loops;
}

void check_blocks(const Nest& nest, const Stage& stage) {
  const std::vector<Place> loops = nest.loops_around(stage);
  const auto is_blocks = [&](const Place& loop) {
    return nest.level(loop).kind == Level::Kind::blocks;
  };
  const auto inside = std::ranges::find_if_not(loops, is_blocks);
  if (const auto late = std::find_if(inside, loops.end(), is_blocks); late != loops.end()) {
    fail("{} is over thread blocks, and inside {}, which is not: thread blocks go outermost",
         late->text(), inside->text());
  }
  const Stage& leader = nest.stage(loops.empty() ? stage.name : loops[0].stage);
  for (const Place& loop : own_loops(leader)) {
    if (is_blocks(loop) && std::ranges::count(loops, loop) == 0)
      fail("{} must be inside {}, since that is over thread blocks", stage.name, loop.text());
  }
  for (const Place& loop : own_loops(stage)) {
    if (is_blocks(loop) && loop.stage != leader.name)
      fail("{} is over thread blocks, but {} runs in the thread blocks of {}", loop.text(),
           stage.name, leader.name);
    if (is_blocks(nest.canonical(loop)) && nest.level(loop).reduces)
      fail("{} is over thread blocks, and {} reduces over it, which would race",
           nest.canonical(loop).text(), stage.name);
  }
}

void check_threads(const Nest& nest, const Stage& stage) {
  for (const Place& loop : own_loops(stage)) {
    const Level &own = nest.level(loop), &bound = nest.level(nest.canonical(loop));
    if (!bound.is_threads() || (stage.fragments && own.kind == Level::Kind::lanes)) continue;
    if ((own.reduces || bound.kind == Level::Kind::lanes) &&
        !ir::is_const_one(threads_inside(nest, loop))) {
      fail("{} {}, so no loop inside it can be over threads", loop.text(),
           own.reduces ? "reduces across threads" : "is over the lanes of a warp");
    }
    const auto count = as_constant(bound.extent);
    if (bound.kind == Level::Kind::lanes && !std::has_single_bit<unsigned>(count.value_or(1)))
      fail("{} has {} lanes, expected a power of two", loop.text(), size_text(bound.extent));
    if (own.reduces && nest.group(stage).size() > 1)
      fail("{} reduces across threads, so {} cannot share its loops", loop.text(), stage.name);
    if (!own.reduces && home_of(stage) < Home::shared)
      fail("{} is over threads, which cannot see each other's registers: store it in shared",
           loop.text());
  }
  // A loop that is shared is as long as the leader's.
  for (const Place& loop : own_loops(stage)) {
    const Level& bound = nest.level(nest.canonical(loop));
    if (bound.kind > Level::Kind::blocks && !same_value(bound.extent, nest.level(loop).extent)) {
      fail("{} and {} are one {} loop, but differ in extent", nest.canonical(loop).text(),
           loop.text(), name_of(bound.kind));
    }
  }
}

// The whole thread block computes a shared stage, so that cannot use what only some threads have.
void check_registers(const Nest& nest, const Stage& stage) {
  std::vector<Place> around = nest.loops_around(stage);
  around.resize(around.size() - stage.levels.size());
  const auto threads =
      std::ranges::find_if(around, [&](const Place& l) { return nest.level(l).is_threads(); });
  for (const Stage* user :
       threads != around.end() ? nest.consumers(stage) : std::vector<const Stage*>{}) {
    for (; user->at; user = &nest.stage(user->at->stage)) {
      if (std::ranges::count(around, user->name, &Place::stage) > 0) break;
      if (home_of(*user) != Home::shared) continue;
      fail(
          "{} is shared by the thread block, and needs {}, which each thread of {} keeps for "
          "itself",
          user->name, stage.name, threads->text());
    }
  }
}

// As only some of a stage's loops run: whether the box around the indices that they give has more
// in it than the stage uses.
// Only a `direct` reader's box is cut to its region, not that of a stage around it.
bool leaves_gaps(const Stage& stage, const std::set<std::string>& running, bool direct) {
  struct Piece {
    bool some, all;  // of its loops run
    bool overruns;
  };
  std::map<std::string, Piece> pieces;
  for (const Level& level : stage.levels) {
    const bool once = ir::is_const_one(level.extent), runs = running.contains(level.name);
    pieces[level.name] = {runs && !once, runs || once, false};
  }
  for (const Transform& t : std::views::reverse(stage.transforms)) {
    const Piece whole = pieces[t.whole], outer = pieces[t.outer], inner = pieces[t.inner];
    if (!t.is_split) {
      if (whole.some && !whole.all) return true;
      pieces[t.outer] = pieces[t.inner] = whole;
      continue;
    }
    if ((outer.some && !inner.all) || (inner.some && inner.overruns && !outer.all)) return true;
    const bool even = !stage.at && ir::is_const_zero(ir::simplify(t.extent % t.factor));
    pieces[t.whole] = {outer.some || inner.some, outer.all && inner.all,
                       outer.overruns || inner.overruns || !even};
  }
  // Past the end of an axis there is nothing to read, but past the end of a region there is.
  return stage.at && std::ranges::any_of(stage.axes, [&](const Axis& axis) {
           const Piece piece = pieces[axis.name];
           return piece.some && piece.overruns && !(piece.all && direct);
         });
}

// A region is a box, and in place, what lies in its gaps is for other threads to store.
void check_gaps(const Nest& nest, const Stage& stage, const Place& at) {
  const Definition& definition = *nest.definition;
  const auto reads_in_place = [&](const Stage& reader) {
    return reader.at && (&reader == &stage || nest.depends_on(stage, reader)) &&
           std::ranges::any_of(definition.interface.signature.stores, [&](runtime::Id output) {
             const int input = definition.aliased_input(output);
             return input >= 0 && reader.consumes(definition.operands[input].name);
           });
  };
  if (std::ranges::none_of(nest.stages, reads_in_place)) return;
  for (const Stage* consumer : nest.consumers(stage)) {
    for (const Stage* user = consumer; user != nullptr;
         user = user->at ? &nest.stage(user->at->stage) : nullptr) {
      std::set<std::string> running;
      for (const Place& loop : own_loops(*user)) {
        if (varies_for(nest, stage, loop)) running.insert(loop.loop);
      }
      if (leaves_gaps(*user, running, user == consumer)) {
        fail(
            "in place, {} would also read beside the elements that {} takes in one iteration of "
            "{}: "
            "compute it at a loop where those are adjacent, and split evenly",
            stage.name, user->name, at.text());
      }
      if (user->at && nest.is_inside(stage, *user->at)) break;
    }
  }
}

// "y.row_inner (4), y.col_inner (512)"
std::string list_loops(const Layout& layout, const LaunchLayout& launch, bool threads) {
  std::vector<std::string> loops;
  for (const Stage* stage : launch.stages) {
    for (const LoopLayout& loop : layout.of(*stage).loops) {
      if (threads ? !loop.is_threads() : loop.kind != Level::Kind::blocks) continue;
      const std::string text = fmt::format("{} ({})", loop.variable, size_text(loop.extent));
      if (std::ranges::count(loops, text) == 0) loops.push_back(text);
    }
  }
  return fmt::format("{}", fmt::join(loops, ", "));
}

void check_all_reduce(const Layout& layout, const LaunchLayout& launch, const Stage& stage) {
  const StageLayout& own = layout.of(stage);
  for (const Stage* other : launch.stages) {
    for (const LoopLayout& loop : layout.of(*other).loops) {
      if (!loop.is_threads() || std::has_single_bit<unsigned>(as_constant(loop.extent).value_or(1)))
        continue;
      fail("{} reduces across threads, so {} needs a power of two of them, not {}",
           own.reduced_across()->variable, loop.variable, size_text(loop.extent));
    }
  }
}

// These reductions keep their states in registers.
void check_accumulators(const Stage& stage, const StageLayout& own) {
  auto accumulators = static_cast<double>(stage.components());
  for (size_t depth = own.first_reduction(); depth < own.loops.size(); ++depth) {
    const LoopLayout& loop = own.loops[depth];
    if (loop.reduces || loop.is_threads()) continue;
    accumulators *= as_constant(loop.extent).value_or(INT32_MAX);
    if (accumulators <= kMaxRegisters) continue;
    fail("{}, so {} must be outside the reduction, or short and constant",
         stage.is_scan() ? stage.name + " is a scan"
                         : own.reduced_across()->variable + " reduces across threads",
         loop.variable);
  }
}

void check_storage(const Nest& nest, const Stage& stage, const StageLayout& own) {
  const StageStorage& storage = stage.storage;
  if ((storage.swizzle != 0 || storage.buffers > 1) && own.home != Home::shared)
    fail("{} is swizzled or has several buffers, so it must be in shared memory", stage.name);
  if (storage.swizzle != 0 &&
      (own.extent.empty() ||
       !std::has_single_bit<unsigned>(as_constant(own.extent.back()).value_or(0))))
    fail("{} is swizzled, so the extent of its last axis must be a power of two", stage.name);
  if (storage.buffers > 1 && stage.at) {
    const Level::Kind kind = nest.level(nest.canonical(*stage.at)).kind;
    if (kind != Level::Kind::serial && kind != Level::Kind::unrolled)
      fail("{} has several buffers, so {} must be a serial loop", stage.name, stage.at->text());
  }
}

void check_launch(const Layout& layout, const LaunchLayout& launch) {
  const Target& target = layout.nest.target;
  const char* machine = info(target.backend).title;
  if (launch.most_threads > target.max_threads()) {
    fail("a thread block would have {} threads, and {} allows {}: {}", launch.most_threads, machine,
         target.max_threads(), list_loops(layout, launch, true));
  }
  double blocks = 1;
  for (const Expr& extent : launch.grid) blocks *= as_constant(ir::simplify(extent)).value_or(1);
  if (blocks > runtime::kMaxExtent) {
    fail("the grid would have {} thread blocks or more, and the limit is {}: {}", blocks,
         runtime::kMaxExtent, list_loops(layout, launch, false));
  }
  std::vector<std::string> shared;
  for (const Stage* stage : launch.stages) {
    const StageLayout& own = layout.of(*stage);
    check_storage(layout.nest, *stage, own);
    if (own.reduced_across() != nullptr) check_all_reduce(layout, launch, *stage);
    if (own.reduced_across() != nullptr || stage->is_scan()) check_accumulators(*stage, own);
    if (stage->fragments) check_fragments(layout, launch, *stage);
    if (!stage->at) continue;
    const std::string size =
        fmt::format("{} has {} values at {}", stage->name, own.size, stage->at->text());
    if (own.home == Home::shared) shared.push_back(size);
    if (own.home == Home::registers && own.size > kMaxRegisters)
      fail("{}, and a thread has registers for {}: compute it further in, or store it in shared",
           size, kMaxRegisters);
  }
  if (launch.shared_bytes > target.max_shared_bytes()) {
    fail("a thread block would need {} bytes of shared memory, and {} allows {}: {}",
         launch.shared_bytes, machine, target.max_shared_bytes(), fmt::join(shared, ", "));
  }
}

}  // namespace

void check_layout(const Nest& nest) {
  for (const Stage& stage : nest.stages) {
    if (stage.kind == Stage::Kind::halide)
      fail("{} is plain Halide, which runs only on the CPU", stage.name);
    if (stage.storage.space && !stage.at)
      fail("{} is stored in a thread block's memory, so it must be computed at a loop", stage.name);
    check_blocks(nest, stage);
    check_threads(nest, stage);
    if (stage.at) check_gaps(nest, stage, *stage.at);
    if (home_of(stage) < Home::shared) check_registers(nest, stage);
    if (stage.at &&
        (home_of(stage) == Home::fragments) != (stage.fragments && home_of(stage) != Home::shared))
      fail(
          "{} must be in fragments or shared memory if it has gpu_fragments(), and not in "
          "fragments otherwise",
          stage.name);
  }
  const Layout layout(nest);
  if (layout.launches.size() > kMaxLaunches)
    fail("there would be {} launches, and the limit is {}", layout.launches.size(), kMaxLaunches);
  for (const LaunchLayout& launch : layout.launches) check_launch(layout, launch);
}

}  // namespace halyard::internal::gpu
