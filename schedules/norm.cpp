#include "dsl/paths.h"
#include "dsl/registry.h"
#include "schedules/gpu_recipes.h"
#include "schedules/recipes.h"

namespace halyard {
namespace {

// It computes too little to repay transposing longer rows.
std::vector<Op::Path> rmsnorm_paths(const Op& op) { return row_paths(op, 10); }

void schedule_rmsnorm_cpu(Schedule& s) { schedule_rows(s, "y", "x"); }

void schedule_layernorm_cpu(Schedule& s) { schedule_rows(s, "y", "x"); }

void schedule_layernorm_modulate_cpu(Schedule& s) { schedule_rows(s, "y", "x"); }

void schedule_add_rmsnorm_cpu(Schedule& s) {
  s.prefetch("x", "y.row");
  s.prefetch("residual", "sum.row");
  s.compute_with("sum", "y.row");
  s.parallel("y.row");
  compute_per_row(s, {"added", "squares", "inverse_rms"}, "y.row");
  specialize_short_rows(s, "y.col", 8);
  vectorize_store(s, "y");
  vectorize_store(s, "sum");
}

void schedule_rmsnorm_bwd_cpu(Schedule& s) {
  s.prefetch("dy", "gradient.row");
  schedule_rows_and_sums(s, "dx", "x", {"gradient"});
  s.compute_at("gradient", s.vectorize("dweight.col", 4 * s.lanes()));
  s.vectorize("gradient.col", 4 * s.lanes());
}

void schedule_batchnorm_cpu(Schedule& s) {
  follow_last_axis(s, "y");
  specialize_short_rows(s, s.get_loops()["y"].loops().back());
  share_outer_axes(s, "y");
  vectorize_store(s, "y");
  s.vectorize("scale.col", s.lanes());
}

void schedule_batchnorm_gpu(Schedule& s) {
  follow_last_axis(s, "y");
  schedule_pointwise_gpu(s, "y");
}

void schedule_rmsnorm_gpu(Schedule& s) { schedule_rows_gpu(s, "y"); }

void schedule_layernorm_gpu(Schedule& s) { schedule_rows_gpu(s, "y"); }

void schedule_layernorm_modulate_gpu(Schedule& s) { schedule_rows_gpu(s, "y"); }

void schedule_add_rmsnorm_gpu(Schedule& s) {
  // Two rows take more registers than 1024 threads have.
  constexpr RowShare kShare = {.threads = 512};
  const Name row = gpu_rows(s, "y", kShare)[1];
  gpu_rows(s, "sum", kShare);
  // In place, a thread must add its vector before it stores either output.
  const std::vector<Name> loops = s.get_loops()["y"].loops();
  const Name& thread = loops[loops.size() - 2];
  s.compute_with("sum", thread);
  s.vectorize(s.buffer_at("added", thread)["col"], s.lanes());
  s.compute_inline("added");
  gpu_compute_per_row(s, {"squares", "inverse_rms"}, row, 1, kShare);
}

void schedule_rmsnorm_bwd_gpu(Schedule& s) {
  // As on the CPU, each thread block sums its rows' gradient beside dx, here in registers. That
  // takes more of them than 1024 threads have. An H100 has 132 multiprocessors.
  constexpr int kBlocks = 2 * 132;
  constexpr RowShare kShare = {.threads = 512};
  const auto [block, row] = s.split_into("dx.row", kBlocks);
  s.reorder("gradient.row", "gradient.col");
  const Name parts = s.split_into("gradient.row", kBlocks)[0];
  const auto partial = s.rfactor(parts);
  gpu_share_row(s, "dx", kShare);
  gpu_share_row(s, partial, kShare);
  s.compute_with(partial, row);
  s.gpu_blocks(block);
  gpu_compute_per_row(s, {"squares", "inverse_rms", "dot", "slope"}, row, 1, kShare);

  // In the second launch, a thread block has 32 columns, and 32 groups of threads share their sums.
  const auto [columns, column] = s.gpu_tile("dweight.col", 32);
  const auto [turn, group] = s.split(parts, 32);
  s.reorder(group, turn);
  const auto sums = s.rfactor(group);
  s.compute_at("gradient", column);
  s.compute_at(sums, columns);
  s.gpu_threads(sums.like(group));
  s.unroll(sums.like(turn), 4);
  s.gpu_threads(s.vectorize(sums["col"], 4), 8);
  s.unroll(group);
}

HALYARD_PATHS(rmsnorm, rmsnorm_paths);
HALYARD_PATHS(layernorm, row_paths);
HALYARD_CPU_SCHEDULE(rmsnorm, schedule_rmsnorm_cpu);
HALYARD_CPU_SCHEDULE(layernorm, schedule_layernorm_cpu);
HALYARD_CPU_SCHEDULE(layernorm_modulate, schedule_layernorm_modulate_cpu);
HALYARD_CPU_SCHEDULE(add_rmsnorm, schedule_add_rmsnorm_cpu);
HALYARD_CPU_SCHEDULE(rmsnorm_bwd, schedule_rmsnorm_bwd_cpu);
HALYARD_GPU_SCHEDULE(rmsnorm, schedule_rmsnorm_gpu);
HALYARD_GPU_SCHEDULE(layernorm, schedule_layernorm_gpu);
HALYARD_GPU_SCHEDULE(layernorm_modulate, schedule_layernorm_modulate_gpu);
HALYARD_GPU_SCHEDULE(add_rmsnorm, schedule_add_rmsnorm_gpu);
HALYARD_GPU_SCHEDULE(rmsnorm_bwd, schedule_rmsnorm_bwd_gpu);

HALYARD_CPU_SCHEDULE(batchnorm, schedule_batchnorm_cpu);
HALYARD_GPU_SCHEDULE(batchnorm, schedule_batchnorm_gpu);

}  // namespace
}  // namespace halyard
