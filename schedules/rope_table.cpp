#include "dsl/registry.h"
#include "dsl/schedule.h"

namespace halyard {
namespace {

void schedule_rope_table_cpu(Schedule& s) {
  s.compute_with("sin", "cos.position");
  s.parallel("cos.position");
  for (const char* loop : {"cos.pair", "sin.pair"}) s.vectorize(loop, s.lanes());
}

HALYARD_CPU_SCHEDULE(rope_table, schedule_rope_table_cpu);
HALYARD_HOST_ONLY(rope_table);

}  // namespace
}  // namespace halyard
