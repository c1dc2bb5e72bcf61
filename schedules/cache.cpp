#include "dsl/registry.h"
#include "schedules/gpu_recipes.h"

namespace halyard {
namespace {

void schedule_cache_write_cpu(Schedule& s) {
  s.parallel("cache.token");
  s.vectorize("cache.col", 2 * s.lanes());
}

void schedule_cache_write_gpu(Schedule& s) { schedule_pointwise_gpu(s, "cache"); }

HALYARD_CPU_SCHEDULE(cache_write, schedule_cache_write_cpu);
HALYARD_GPU_SCHEDULE(cache_write, schedule_cache_write_gpu);

}  // namespace
}  // namespace halyard
