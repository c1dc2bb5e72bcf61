#include "dsl/registry.h"
#include "dsl/schedule.h"

namespace halyard {
namespace {

// The time goes to the C library's sin and cos, one element at a time.
void schedule_rope_table_cpu(Schedule& s) {
  s.compute_with("sin", "cos.pair");
  s.parallel("cos.position");
}

HALYARD_CPU_SCHEDULE(rope_table, schedule_rope_table_cpu);
HALYARD_HOST_ONLY(rope_table);

}  // namespace
}  // namespace halyard
