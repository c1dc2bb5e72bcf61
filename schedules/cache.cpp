#include "dsl/registry.h"
#include "schedules/schedules.h"

namespace halyard {

void schedule_cache_write_cpu(Schedule& s) {
  s.parallel("cache.token");
  s.vectorize("cache.col", 2 * s.lanes());
}

HALYARD_CPU_SCHEDULE(cache_write, schedule_cache_write_cpu);

}  // namespace halyard
