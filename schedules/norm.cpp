#include "dsl/registry.h"
#include "schedules/recipes.h"
#include "schedules/schedules.h"

namespace halyard {

void schedule_rmsnorm_cpu(Schedule& s) { schedule_rows(s, "y", "x"); }

void schedule_layernorm_cpu(Schedule& s) { schedule_rows(s, "y", "x"); }

void schedule_layernorm_modulate_cpu(Schedule& s) { schedule_rows(s, "y", "x"); }

void schedule_add_rmsnorm_cpu(Schedule& s) {
  s.prefetch("x", "y.row");
  s.prefetch("residual", "sum.row");
  s.compute_with("sum", "y.row");
  s.parallel("y.row");
  compute_per_row(s, {"added", "squares", "inverse_rms"}, "y.row");
  vectorize_store(s, "y");
  vectorize_store(s, "sum");
}

void schedule_rmsnorm_bwd_cpu(Schedule& s) {
  // Each block of rows sums its own gradient, beside its rows of dx, so that x and dy come from
  // memory once. The number of blocks is fixed, since it decides the order of the terms.
  constexpr int kBlocks = 32;
  s.prefetch("x", "dx.row");
  s.prefetch("dy", "gradient.row");
  const auto [block, row] = s.split_into("dx.row", kBlocks);
  s.reorder("gradient.row", "gradient.col");
  const auto partial = s.rfactor(s.split_into("gradient.row", kBlocks)[0]);
  s.compute_with(partial, row);
  s.parallel(block);
  compute_per_row(s, {"squares", "inverse_rms", "dot", "slope"}, row);
  vectorize_store(s, "dx");
  s.vectorize(partial["col"], 2 * s.lanes());

  s.compute_at("gradient", s.vectorize("dweight.col", 4 * s.lanes()));
  s.vectorize("gradient.col", 4 * s.lanes());
}

HALYARD_CPU_SCHEDULE(rmsnorm, schedule_rmsnorm_cpu);
HALYARD_CPU_SCHEDULE(layernorm, schedule_layernorm_cpu);
HALYARD_CPU_SCHEDULE(layernorm_modulate, schedule_layernorm_modulate_cpu);
HALYARD_CPU_SCHEDULE(add_rmsnorm, schedule_add_rmsnorm_cpu);
HALYARD_CPU_SCHEDULE(rmsnorm_bwd, schedule_rmsnorm_bwd_cpu);

}  // namespace halyard
