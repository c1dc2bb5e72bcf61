#include "dsl/registry.h"
#include "schedules/gpu_recipes.h"
#include "schedules/recipes.h"

namespace halyard {
namespace {

void schedule_pool_cpu(Schedule& s) {
  // A line of y takes one element of the window at a time, so that only its ends test the padding.
  const std::vector<Name> loops = s.get_loops()["y"].loops();
  const bool planar = s.variant("layout", "NCHW");
  const std::string last = planar ? "col" : "channel";
  s.compute_at("pooled", parallel_through(s, "y", loops[2]));
  move_inside(s, "pooled", {last});
  s.vectorize("pooled." + last, s.lanes());
  s.vectorize(loops[3], s.lanes());
}

void schedule_pool_gpu(Schedule& s) { s.compute_at("pooled", gpu_flatten(s, "y", 1)); }

HALYARD_CPU_SCHEDULE(maxpool2d, schedule_pool_cpu);
HALYARD_GPU_SCHEDULE(maxpool2d, schedule_pool_gpu);
HALYARD_CPU_SCHEDULE(avgpool2d, schedule_pool_cpu);
HALYARD_GPU_SCHEDULE(avgpool2d, schedule_pool_gpu);

}  // namespace
}  // namespace halyard
