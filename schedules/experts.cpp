#include "dsl/paths.h"
#include "dsl/registry.h"
#include "schedules/matmul.h"
#include "schedules/recipes.h"
#include "schedules/search.h"

namespace halyard {
namespace {

std::vector<Op::Path> experts_paths(const Op& op) {
  return {{"one_row", op.dim("T") <= 1},
          {"few_rows", op.dim("pairs") / 16 <= op.dim("E")},
          {"many_rows"}};
}

// The stages that find which tokens each tile has.
std::vector<Name> routing_stages(const Schedule& s) {
  std::vector<Name> stages = s.get_loops().producers("sources");
  stages.emplace_back("sources");
  return stages;
}

void schedule_experts_cpu(Schedule& s) {
  for (const Name& stage : routing_stages(s)) schedule_search(s, stage);
  for (const char* stage : {"naming.block", "naming.position"}) s.compute_at(stage, "sources.row");
  s.parallel("sources.tile");
  schedule_matmul(s, "y", "sum");
}

void schedule_experts_gpu(Schedule& s) {
  for (const Name& stage : routing_stages(s)) schedule_search_gpu(s, stage);
  schedule_matmul_gpu(s, "y", "sum");
}

HALYARD_PATHS(linear_experts, experts_paths);
HALYARD_CPU_SCHEDULE(linear_experts, schedule_experts_cpu);
HALYARD_GPU_SCHEDULE(linear_experts, schedule_experts_gpu);
HALYARD_PATHS(linear_experts_quantized, experts_paths);
HALYARD_CPU_SCHEDULE(linear_experts_quantized, schedule_experts_cpu);
HALYARD_GPU_SCHEDULE(linear_experts_quantized, schedule_experts_gpu);

}  // namespace
}  // namespace halyard
