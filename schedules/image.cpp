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
  const bool planar = s.variant("layout", "NCHW");
  // A band is read twice, or once for each vector of channels, so it should stay in the cache.
  s.resize("band", planar ? 1024 : 256);
  if (planar) {
    for (const std::string stage : {"pivots", "moments"})
      s.reorder(stage + ".channel", stage + ".band");
    move_inside(s, "moments", {"power", "down", "across"});
    s.vectorize("moments.across", 2 * s.lanes());
    s.unroll("moments.power");
    s.specialize_up_to("W", 2 * s.lanes());
  } else {
    // Padded to whole vectors, the sums stay in registers.
    const Split channels = s.store("moments", {.blocks = {{"channel", 2 * s.lanes()}}})[0];
    s.vectorize(channels.inner);
    s.reorder(channels.outer, "moments.down", "moments.across", "moments.power");
    s.unroll("moments.power");
    s.vectorize("pivots.channel", s.lanes());
  }
  for (const std::string stage : {"pivots", "moments"}) parallel_through(s, stage, stage + ".band");
  for (const std::string stage : {"centre", "scale", "shift"})
    s.vectorize(stage + ".channel", s.lanes());
  share_lines(s);
}

void schedule_group_norm_gpu(Schedule& s) {
  for (const char* stage : {"pivots", "origin", "centre", "scale", "shift"})
    gpu_flatten(s, stage, 1);
  // A warp shares a line that lies in a row. With the channels last, each thread has its own.
  const Name lines =
      s.fuse(s.fuse(s.fuse("moments.batch", "moments.band"), "moments.power"), "moments.channel");
  if (s.variant("layout", "NCHW")) {
    s.gpu_spread("moments.across", 32, 1);
    s.gpu_pack(lines, 128);
  } else {
    s.gpu_tile(lines, 128);
  }
  for (const char* name : {"total", "spread"}) {
    const StageLoops stage = s.get_loops()[name];
    s.gpu_blocks(s.fuse(stage["batch"], stage["group"]));
    s.gpu_spread(stage["band"], 256, 1);
  }
  gpu_flatten(s, "y", s.lanes());
}

void schedule_resize_cpu(Schedule& s) { share_lines(s); }

void schedule_resize_gpu(Schedule& s) { schedule_pointwise_gpu(s, "y"); }

HALYARD_CPU_SCHEDULE(group_norm, schedule_group_norm_cpu);
HALYARD_GPU_SCHEDULE(group_norm, schedule_group_norm_gpu);
HALYARD_CPU_SCHEDULE(resize, schedule_resize_cpu);
HALYARD_GPU_SCHEDULE(resize, schedule_resize_gpu);

}  // namespace
}  // namespace halyard
