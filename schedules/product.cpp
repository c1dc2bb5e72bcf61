#include "dsl/paths.h"
#include "dsl/registry.h"
#include "schedules/matmul.h"

namespace halyard {
namespace {

std::vector<Op::Path> linear_paths(const Op& op) { return matmul_paths(op.dim("rows")); }

void schedule_linear_cpu(Schedule& s) { schedule_matmul(s, "y", "sum"); }

void schedule_linear_gpu(Schedule& s) { schedule_matmul_gpu(s, "y", "sum"); }

HALYARD_PATHS(linear, linear_paths);
HALYARD_CPU_SCHEDULE(linear, schedule_linear_cpu);
HALYARD_GPU_SCHEDULE(linear, schedule_linear_gpu);
HALYARD_PATHS(linear_quantized, linear_paths);
HALYARD_CPU_SCHEDULE(linear_quantized, schedule_linear_cpu);
HALYARD_GPU_SCHEDULE(linear_quantized, schedule_linear_gpu);
// The kernels that are generated for a graph's quantized weights.
HALYARD_PATHS(halyard_linear, linear_paths);
HALYARD_CPU_SCHEDULE(halyard_linear, schedule_linear_cpu);
HALYARD_GPU_SCHEDULE(halyard_linear, schedule_linear_gpu);
HALYARD_CPU_SCHEDULE(matmul, schedule_linear_cpu);
HALYARD_GPU_SCHEDULE(matmul, schedule_linear_gpu);

}  // namespace

}  // namespace halyard
