#include "dsl/paths.h"
#include "dsl/registry.h"
#include "schedules/gpu_recipes.h"
#include "schedules/recipes.h"

namespace halyard {
namespace {

// A row's own vectors suit it later, the more there is to compute once for the row.
std::vector<Op::Path> softmax_paths(const Op& op) { return row_paths(op, 48); }
std::vector<Op::Path> log_softmax_paths(const Op& op) { return row_paths(op, 96); }

void schedule_softmax_cpu(Schedule& s) { schedule_rows(s, "y", "x"); }

void schedule_softmax_gpu(Schedule& s) {
  s.compute_inline("weights");
  schedule_rows_gpu(s, "y");
}

void schedule_log_softmax_cpu(Schedule& s) { schedule_rows(s, "y", "x"); }

void schedule_log_softmax_gpu(Schedule& s) { schedule_rows_gpu(s, "y"); }

void schedule_argmax_cpu(Schedule& s) {
  s.parallel("y.row");
  compute_per_row(s, {"peak", "first"}, "y.row");
  s.specialize_up_to("N", 2 * s.lanes());
}

void schedule_argmax_gpu(Schedule& s) {
  s.gpu_blocks("y.row");
  gpu_compute_per_row(s, {"peak", "first"}, "y.row");
}

void schedule_sum_cpu(Schedule& s) {
  s.specialize_up_to(s.variant("path", "last") ? "A" : "I", 2 * s.lanes());
  if (s.variant("path", "last")) {
    s.parallel("y.row");
    return compute_per_row(s, {"total"}, "y.inner", 2);
  }
  const Size width = 4 * s.lanes();
  s.compute_at("total", parallel_through(s, "y", s.vectorize("y.inner", width)));
  s.vectorize("total.inner", width);
}

void schedule_sum_gpu(Schedule& s) {
  if (!s.variant("path", "last")) return s.compute_at("total", gpu_flatten(s, "y", 1));
  const Name rows = s.fuse("y.row", "y.inner");
  s.gpu_blocks(rows);
  s.compute_at("total", rows);
  s.gpu_spread("total.k", 1024, 4);
}

HALYARD_PATHS(softmax, softmax_paths);
HALYARD_PATHS(log_softmax, log_softmax_paths);
HALYARD_CPU_SCHEDULE(softmax, schedule_softmax_cpu);
HALYARD_GPU_SCHEDULE(softmax, schedule_softmax_gpu);
HALYARD_CPU_SCHEDULE(log_softmax, schedule_log_softmax_cpu);
HALYARD_GPU_SCHEDULE(log_softmax, schedule_log_softmax_gpu);
HALYARD_CPU_SCHEDULE(argmax, schedule_argmax_cpu);
HALYARD_GPU_SCHEDULE(argmax, schedule_argmax_gpu);
HALYARD_CPU_SCHEDULE(mean, schedule_sum_cpu);
HALYARD_GPU_SCHEDULE(mean, schedule_sum_gpu);
HALYARD_CPU_SCHEDULE(reduce_sum, schedule_sum_cpu);
HALYARD_GPU_SCHEDULE(reduce_sum, schedule_sum_gpu);

}  // namespace
}  // namespace halyard
