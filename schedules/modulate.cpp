#include "dsl/registry.h"
#include "schedules/gpu_recipes.h"
#include "schedules/recipes.h"

namespace halyard {
namespace {

void schedule_modulate_fused_cpu(Schedule& s) { schedule_pointwise(s, "y"); }

void schedule_gate_add_cpu(Schedule& s) { schedule_pointwise(s, "y"); }

void schedule_modulate_fused_gpu(Schedule& s) { schedule_pointwise_gpu(s, "y"); }

void schedule_gate_add_gpu(Schedule& s) { schedule_pointwise_gpu(s, "y"); }

HALYARD_CPU_SCHEDULE(modulate_fused, schedule_modulate_fused_cpu);
HALYARD_CPU_SCHEDULE(gate_add, schedule_gate_add_cpu);
HALYARD_GPU_SCHEDULE(modulate_fused, schedule_modulate_fused_gpu);
HALYARD_GPU_SCHEDULE(gate_add, schedule_gate_add_gpu);

}  // namespace
}  // namespace halyard
