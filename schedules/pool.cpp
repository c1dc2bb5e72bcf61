#include "dsl/paths.h"
#include "dsl/registry.h"
#include "schedules/gpu_recipes.h"
#include "schedules/recipes.h"

namespace halyard {
namespace {

std::vector<Op::Path> pool_paths(const Op& op) {
  const Expr stride = op.dim("stride[1]");
  return {
      {"wide_window", op.dim("kernel[1]") >= 4 && (stride == 0 || stride > 2 || op.dim("OW") < 4)},
      {"general"}};
}

void schedule_pool_cpu(Schedule& s) {
  const std::vector<Name> loops = s.get_loops()["y"].loops();
  const bool planar = s.variant("layout", "NCHW");
  const Name line = parallel_through(s, "y", loops[2]);
  if (planar && s.variant("path", "wide_window")) {
    // The windows lie too far apart for a vector, so it goes along one of them.
    s.compute_at("pooled", loops[3]);
    s.vectorize("pooled.across", 8);
    return;
  }
  // A line of y takes one element of the window at a time, so that only its ends test the padding.
  const std::string last = planar ? "col" : "channel";
  s.compute_at("pooled", line);
  move_inside(s, "pooled", {last});
  s.vectorize("pooled." + last, s.lanes());
  s.vectorize(loops[3], s.lanes());
  if (!planar) return;
  for (const int stride : {1, 2}) s.specialize("stride[1]", stride);
  s.specialize("stride[1]", 0);
  s.specialize_also("kernel[1]", 2);
}

void schedule_pool_gpu(Schedule& s) { s.compute_at("pooled", gpu_flatten(s, "y", 1)); }

HALYARD_PATHS(maxpool2d, pool_paths);
HALYARD_CPU_SCHEDULE(maxpool2d, schedule_pool_cpu);
HALYARD_GPU_SCHEDULE(maxpool2d, schedule_pool_gpu);
HALYARD_PATHS(avgpool2d, pool_paths);
HALYARD_CPU_SCHEDULE(avgpool2d, schedule_pool_cpu);
HALYARD_GPU_SCHEDULE(avgpool2d, schedule_pool_gpu);

}  // namespace
}  // namespace halyard
