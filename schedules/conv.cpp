#include "dsl/registry.h"
#include "schedules/gpu_recipes.h"
#include "schedules/gpu_tiles.h"
#include "schedules/recipes.h"
#include "schedules/schedules.h"
#include "schedules/tiles.h"

namespace halyard {
namespace {

void schedule_depthwise_rows(Schedule& s) {
  // NHWC: the vectors lie along the channels.
  const Tile tile{{"col", 4}, {"channel", 2 * s.lanes()}};
  block_panels(s, "filters", tile.cols, {"down", "across"});
  s.prepack("filters");
  block_panels(s, "padded", tile.cols, {"row", "col"});
  vectorize_side(s, "padded", tile.cols);
  block_tiles(s, "sum", {tile.rows, tile.cols});
  accumulate_tile(s, "sum", tile, {"down", "across"});
  block_tiles(s, "y", {tile.rows, tile.cols});
  const auto [band, row] = s.split("y.row", 8);
  s.reorder(band, "y.channel_outer", row, "y.col_outer");
  s.compute_at("padded", parallel_through(s, "y", "y.channel_outer"));
  s.compute_at("sum", "y.col_outer");
  vectorize_side(s, "y", tile.cols);
}

void schedule_depthwise_planes(Schedule& s) {
  // NCHW: they lie along the lines.
  s.prepack("filters");
  move_inside(s, "padded", {"row", "col"});
  s.block("padded");
  s.vectorize("padded.col", s.lanes());
  const auto [band, row] = s.split("y.row", 32);
  s.compute_at("padded", parallel_through(s, "y", band));
  s.compute_at("sum", s.vectorize("y.col", s.lanes()));
  s.vectorize("sum.col", s.lanes());
  s.specialize("stride[1]", 1);
}

}  // namespace

void schedule_conv2d_cpu(Schedule& s) {
  const bool planar = s.variant("layout", "NCHW"), pointwise = s.variant("path", "pointwise");
  if (s.variant("path", "depthwise"))
    return planar ? schedule_depthwise_planes(s) : schedule_depthwise_rows(s);

  const Tile tile = register_tile(s, "pixel", "feature", s.registers() / 8);
  std::vector<std::string> depth = {"down", "across", "k"};
  if (pointwise) depth = {"k"};
  block_panels(s, "filters", tile.cols, depth);
  s.prepack("filters");
  parallel_through(s, "filters", "filters.feature_outer");

  // The tiles read pixels where they lie, if that is in f32 with the channels last.
  s.compute_inline(pointwise ? "padded" : "patches");
  if (pointwise && !planar && s.dtype("x") == f32) {
    s.compute_inline("patches");
  } else if (pointwise) {
    s.vectorize("patches.k", s.lanes());
    parallel_through(s, "patches", s.split("patches.pixel", 16)[0]);
  } else {
    s.vectorize("padded.channel", s.lanes());
    parallel_through(s, "padded", "padded.row");
  }

  block_tiles(s, "sum", {tile.rows, tile.cols});
  accumulate_tile(s, "sum", tile, depth);
  move_inside(s, "y", {"group", "pixel", "feature"});
  block_tiles(s, "y", {tile.rows, tile.cols});
  const auto [pixels, features, pixel, feature] =
      s.tile("y.pixel_outer", "y.feature_outer", s.knob("task_tiles", {16, 8, 32}),
             s.knob("task_panels", {4, 2, 8}));
  s.reorder(feature, pixel);
  parallel_through(s, "y", features);
  s.compute_at("sum", pixel);
  vectorize_side(s, "y", tile.cols);
}

void schedule_conv2d_gpu(Schedule& s) {
  s.compute_inline("padded");
  if (s.variant("path", "depthwise")) {
    s.compute_inline("filters");
    return s.compute_at("sum", gpu_flatten(s, "y", 1));
  }
  // Adjacent threads store adjacent elements.
  const bool planar = s.variant("layout", "NCHW");
  const GpuOperand patches{"patches", "pixel", planar ? "pixel" : "k"},
      filters{"filters", "feature", "k"};
  const GpuOperand &a = planar ? filters : patches, &b = planar ? patches : filters;
  move_inside(s, "y", {a.side, b.side});
  schedule_product_gpu(s, "y", "sum", a, b);
}

HALYARD_CPU_SCHEDULE(conv2d, schedule_conv2d_cpu);
HALYARD_GPU_SCHEDULE(conv2d, schedule_conv2d_gpu);

}  // namespace halyard
