#include "dsl/paths.h"
#include "dsl/registry.h"
#include "schedules/matmul.h"

namespace halyard {
namespace {

std::vector<Op::Path> quantized_paths(const Op& op) { return matmul_paths(op.dim("rows")); }

std::vector<Op::Path> linear_paths(const Op& op) {
  std::vector<Op::Path> paths = matmul_paths(op.dim("rows"));
  // A few rows are computed as dot products, and a short one is mostly the sum of its lanes.
  const Expr is_deep = op.dim("K") >= 128;
  paths[1].condition = paths[1].condition && is_deep;
  paths.insert(paths.end() - 1, {"few_cols", op.dim("N") <= 8 && is_deep});
  return paths;
}

void schedule_linear_cpu(Schedule& s) { schedule_matmul(s, "y", "sum"); }

void schedule_linear_gpu(Schedule& s) { schedule_matmul_gpu(s, "y", "sum"); }

std::vector<Op::Path> batched_paths(const Op& op) {
  // An attention head is often so wide, and would leave a third of two usual tiles empty.
  return {{"few_cols", op.dim("N") <= 16},
          {"one_row", op.dim("M") <= 1},
          {"shallow", op.dim("K") <= 24},
          {"narrow", op.dim("N") == 64},
          {"many_rows"}};
}

void schedule_batched_gpu(Schedule& s) {
  if (!s.variant("path", "many_rows")) s.fall_back();
  schedule_linear_gpu(s);
}

HALYARD_PATHS(linear, linear_paths);
HALYARD_CPU_SCHEDULE(linear, schedule_linear_cpu);
HALYARD_GPU_SCHEDULE(linear, schedule_linear_gpu);
HALYARD_PATHS(linear_quantized, quantized_paths);
HALYARD_CPU_SCHEDULE(linear_quantized, schedule_linear_cpu);
HALYARD_GPU_SCHEDULE(linear_quantized, schedule_linear_gpu);
// The kernels that are generated for a graph's quantized weights.
HALYARD_PATHS(halyard_linear, quantized_paths);
HALYARD_CPU_SCHEDULE(halyard_linear, schedule_linear_cpu);
HALYARD_GPU_SCHEDULE(halyard_linear, schedule_linear_gpu);
HALYARD_PATHS(matmul, batched_paths);
HALYARD_CPU_SCHEDULE(matmul, schedule_linear_cpu);
HALYARD_GPU_SCHEDULE(matmul, schedule_batched_gpu);
// And for a graph's product with a transposed matrix.
HALYARD_PATHS(halyard_matmul, batched_paths);
HALYARD_CPU_SCHEDULE(halyard_matmul, schedule_linear_cpu);
HALYARD_GPU_SCHEDULE(halyard_matmul, schedule_batched_gpu);

}  // namespace

}  // namespace halyard
