// The operators that keep an image's channels, and take a line of it at a time.
#include "dsl/registry.h"
#include "schedules/gpu_recipes.h"
#include "schedules/recipes.h"

namespace halyard {
namespace {

void share_lines(Schedule& s) {
  const std::vector<Name> loops = s.get_loops()["y"].loops();
  parallel_through(s, "y", loops[2]);
  s.vectorize(loops[3], s.lanes());
}

void schedule_group_norm_cpu(Schedule& s) {
  if (s.variant("layout", "NCHW")) {
    s.reorder("moments.channel", "moments.power");
    s.vectorize("moments.across", 4 * s.lanes());
  } else {
    s.reorder(s.vectorize("moments.channel", 2 * s.lanes()), "moments.across", "moments.power");
    s.unroll("moments.power");
    s.vectorize("pivots.channel", s.lanes());
  }
  parallel_through(s, "pivots", "pivots.row");
  parallel_through(s, "moments", s.get_loops()["moments"].loops()[2]);
  share_lines(s);
}

void schedule_resize_cpu(Schedule& s) { share_lines(s); }

void schedule_resize_gpu(Schedule& s) { schedule_pointwise_gpu(s, "y"); }

HALYARD_CPU_SCHEDULE(group_norm, schedule_group_norm_cpu);
HALYARD_CPU_SCHEDULE(resize, schedule_resize_cpu);
HALYARD_GPU_SCHEDULE(resize, schedule_resize_gpu);

}  // namespace
}  // namespace halyard
