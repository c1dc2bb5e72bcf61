#include "dsl/registry.h"
#include "schedules/gpu_recipes.h"
#include "schedules/internal/analysis.h"
#include "schedules/recipes.h"
#include "schedules/search.h"

namespace halyard {
namespace {

void schedule_topk_cpu(Schedule& s) {
  s.parallel("values.row");
  s.compute_with("indices", "values.row");
  if (internal::is_path(s, "few")) {
    for (const Name& stage : s.get_loops().producers("values")) {
      s.compute_at(stage, "values.row");
      s.vectorize(s.get_loops()[stage]["col"], s.lanes());
    }
    return;
  }
  s.reorder(s.vectorize("rank.item", s.lanes()), "rank.other");
  if (internal::is_path(s, "long"))
    s.reorder(s.vectorize("kept.block.item", s.lanes()), "kept.block.block");
  for (const Name& stage : s.get_loops().producers("values")) {
    s.compute_at(stage, "values.row");
    if (stage.text() != "rank") schedule_search(s, stage);
  }
}

void schedule_sample_cpu(Schedule& s) {
  s.parallel("y.row");
  for (const Name& stage : s.get_loops().producers("y")) {
    s.compute_at(stage, "y.row");
    if (stage.text() == "peak" || stage.text() == "weights") {
      s.vectorize(s.get_loops()[stage].loops().back(), 2 * s.lanes());
    } else {
      schedule_search(s, stage);
    }
  }
}

void schedule_searches_gpu(Schedule& s) {
  for (const StageLoops& stage : s.get_loops().stages()) {
    // Every candidate is compared with every other, so a thread for each is enough.
    if (stage.text() == "rank") {
      s.gpu_tile(s.fuse(stage["row"], stage["item"]), 64);
    } else {
      schedule_search_gpu(s, stage);
    }
  }
}

void schedule_topk_gpu(Schedule& s) {
  if (!internal::is_path(s, "few")) return schedule_searches_gpu(s);
  s.compute_inline("keys");
  for (const std::string output : {"values", "indices"}) s.gpu_blocks(output + ".row");
  s.compute_with("indices", "values.row");
  // With more for each thread, the row and its rounds would not fit in the registers.
  gpu_compute_per_row(s, s.get_loops().producers("values"), "values.row", 1, {.each = 1});
}

HALYARD_CPU_SCHEDULE(topk, schedule_topk_cpu);
HALYARD_GPU_SCHEDULE(topk, schedule_topk_gpu);
HALYARD_CPU_SCHEDULE(sample, schedule_sample_cpu);
HALYARD_GPU_SCHEDULE(sample, schedule_searches_gpu);

}  // namespace
}  // namespace halyard
