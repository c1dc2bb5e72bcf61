#include "schedules/gpu_recipes.h"

#include "dsl/internal/ir/factors.h"
#include "dsl/internal/schedule/directives.h"
#include "schedules/internal/analysis.h"
#include "schedules/recipes.h"

namespace halyard {
namespace {

// Blocks this small fill a multiprocessor, and spread one token over several.
Size block_threads(Schedule& s) { return s.knob("threads", {128, 64, 256}); }

}  // namespace

Name gpu_flatten(Schedule& s, const Name& stage, const Size& lanes, const Size& each) {
  s.vectorize(s.get_loops()[stage].loops().back(), lanes);
  std::vector<Name> loops = s.get_loops()[stage].loops();
  loops.pop_back();
  auto [outer, threads] = s.split(s.fuse(loops), block_threads(s));
  s.gpu_threads(threads);
  s.gpu_blocks(each.text() == "1" ? outer : s.unroll(outer, each));
  return threads;
}

void gpu_prepack_constants(Schedule& s) {
  if (!internal::is_packed(s)) return;
  for (const Name& stage : internal::prepack_constants(s)) {
    if (narrowest_type(internal::nest_of(s), internal::stage_of(s, stage))) s.keep_narrow(stage);
    gpu_flatten(s, stage, s.lanes());
  }
}

void gpu_blocks_through(Schedule& s, const Name& last) {
  const StageLoops own = s.get_loops().owner(last);
  for (const Name& loop : own.loops()) {
    s.gpu_blocks(loop);
    if (loop.text() == own.like(last).text()) break;
  }
}

Name gpu_share_row(Schedule& s, const Name& stage, const RowShare& share) {
  const Name vectors = s.vectorize(s.get_loops()[stage].loops().back(), s.lanes());
  return s.gpu_spread(vectors, share.threads, share.each)[2];
}

std::array<Name, 2> gpu_rows(Schedule& s, const Name& output, const RowShare& share) {
  std::vector<Name> rows = s.get_loops()[output].loops();
  rows.pop_back();
  gpu_share_row(s, output, share);
  return s.gpu_pack(s.fuse(rows), block_threads(s));
}

void gpu_compute_per_row(Schedule& s, const std::vector<Name>& stages, const Name& row, int rank,
                         const RowShare& share) {
  for (const Name& stage : stages) {
    s.compute_at(stage, row);
    if (std::ssize(s.get_loops()[stage].loops()) > rank) gpu_share_row(s, stage, share);
  }
}

void schedule_pointwise_gpu(Schedule& s, const Name& output) {
  for (const Name& stage : s.get_loops().producers(output)) s.compute_inline(stage);
  // One load in flight for each thread is too few to keep the memory busy.
  if (!s.get_loops()[output].loops().empty())
    gpu_flatten(s, output, s.lanes(), s.knob("vectors", {2, 1, 4}));
}

void schedule_rows_gpu(Schedule& s, const Name& output, const RowShare& share) {
  const Loops all = s.get_loops();
  // A reduction whose values serve several rows is a launch of its own.
  for (const Name& name : internal::rows_of(s, output).outside) {
    const internal::Stage stage = internal::stage_of(s, name);
    if (!is_unscheduled(internal::nest_of(s), stage) || stage.is_ordered()) continue;
    if (!stage.reduces()) {
      s.compute_inline(name);
      continue;
    }
    std::vector<Name> axes = all[name].loops();
    axes.erase(axes.begin() + std::ssize(stage.axes), axes.end());
    gpu_share_row(s, name, share);
    if (!axes.empty()) s.gpu_pack(s.fuse(axes), block_threads(s));
  }

  const std::vector<Name> loops = all[output].loops();
  const auto [rank, inside, outside] = internal::rows_of(s, output);
  if (inside.empty() && !outside.empty() && !loops.empty())
    return void(gpu_flatten(s, output, s.lanes()));
  // A producer's row may be longer than the output's, and then decides how many fit in a thread
  // block.
  for (const Name& stage : inside) {
    if (all[stage].loops().size() > rank) gpu_share_row(s, stage, share);
  }
  if (loops.empty()) return;
  // One row: each stage is a launch of one thread block.
  if (rank == 0) return void(gpu_share_row(s, output, share));
  const Name row = rank == loops.size() ? s.gpu_pack(s.fuse(loops), block_threads(s))[1]
                                        : gpu_rows(s, output, share)[1];
  for (const Name& stage : inside) s.compute_at(stage, row);
}

}  // namespace halyard
