#include "dsl/registry.h"
#include "schedules/recipes.h"
#include "schedules/schedules.h"

namespace halyard {

void schedule_modulate_fused_cpu(Schedule& s) { schedule_pointwise(s, "y"); }

void schedule_gate_add_cpu(Schedule& s) { schedule_pointwise(s, "y"); }

HALYARD_CPU_SCHEDULE(modulate_fused, schedule_modulate_fused_cpu);
HALYARD_CPU_SCHEDULE(gate_add, schedule_gate_add_cpu);

}  // namespace halyard
