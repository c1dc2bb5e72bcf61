#include "dsl/paths.h"
#include "dsl/registry.h"
#include "schedules/gpu_recipes.h"
#include "schedules/gpu_tiles.h"
#include "schedules/recipes.h"
#include "schedules/tiles.h"

namespace halyard {
namespace {

// Its width decides how the filters are packed, so only its height can follow the image.
Tile tile_of(Schedule& s, const std::string& rows) {
  Tile tile = register_tile(s, rows, "feature", s.registers() / 8);
  tile.rows.size = s.knob("tile_rows", {tile.rows.size.value(), 5, 4, 2});
  return tile;
}

// The image with its padding, with the channels last.
void pad_image(Schedule& s, const Size& lanes) {
  s.vectorize("padded.channel", lanes);
  if (s.variant("layout", "NCHW")) s.reorder("padded.channel_outer", "padded.col");
  parallel_through(s, "padded", "padded.row");
}

void pack_filters(Schedule& s, const Tile& tile, const std::vector<std::string>& depth) {
  transpose_panels(s, "filters", tile.cols, depth);
  s.prepack("filters");
  parallel_through(s, "filters", "filters.feature_outer");
}

// Returns the loop over tasks, each of which has some tiles of rows, and by default this many
// features.
Name share_tiles(Schedule& s, const Tile& tile, const Size& tiles, int features,
                 bool by_feature = false) {
  const Size wanted = s.knob("task_features", {features, 16, 32, 64, 128, 256});
  const Size panels = (wanted + tile.cols.size - 1) / tile.cols.size;
  block_tiles(s, "y", {tile.rows, tile.cols});
  const auto [down, across, row, col] =
      s.tile("y." + tile.rows.loop + "_outer", "y.feature_outer", tiles, panels);
  // A thread keeps either its part of the image or its part of the filters.
  if (s.knob("by_feature", {by_feature ? 1 : 0, 0, 1}).value() == 0)
    return parallel_through(s, "y", across);
  s.reorder(across, down);
  return parallel_through(s, "y", down);
}

Size pixel_tiles(Schedule& s) { return s.knob("task_tiles", {16, 1, 4, 8, 32, 64}); }

// For NCHW: sums a panel for all of a task's pixels, which can then be stored in long runs.
// Returns the loop over tasks.
Name sum_planes(Schedule& s, const Tile& tile, const std::vector<std::string>& depth,
                int features) {
  const StageLoops sums = s.buffer_at("sum", "sum.feature_outer");
  accumulate_tile(s, sums, tile, depth);
  accumulate_tile(s, "sum", tile, {});
  unroll_depth(s, sums["k"]);
  Name task = share_tiles(s, {{"pixel", pixel_tiles(s) * tile.rows.size}, tile.cols}, 1, features);
  s.compute_at("sum", "y.feature_outer_inner");
  s.reorder(s.vectorize("y.feature_inner", s.lanes()), "y.pixel_inner");
  return task;
}

void schedule_general(Schedule& s) {
  const Tile tile = tile_of(s, "pixel");
  pad_image(s, s.lanes());
  pack_filters(s, tile, {"down", "across", "k"});
  s.compute_inline("patches");
  block_tiles(s, "sum", {tile.rows, tile.cols});
  move_inside(s, "y", {"group", "pixel", "feature"});
  if (s.variant("layout", "NCHW")) {
    sum_planes(s, tile, {"down", "across", "k"}, 64);
    return;
  }
  accumulate_tile(s, "sum", tile, {"down", "across", "k"});
  unroll_depth(s, "sum.k");
  share_tiles(s, tile, pixel_tiles(s), 64);
  // A panel is long, so it stays in the cache while the pixels pass.
  s.reorder("y.feature_outer_inner", "y.pixel_outer_inner");
  s.compute_at("sum", "y.pixel_outer_inner");
  vectorize_side(s, "y", tile.cols);
}

bool is_winograd(const Schedule& s) {
  return s.variant("path", "winograd_2") || s.variant("path", "winograd_4");
}

void schedule_pointwise_filters(Schedule& s) {
  const Tile tile = tile_of(s, "pixel");
  pack_filters(s, tile, {"k"});
  s.compute_inline("padded");
  block_tiles(s, "sum", {tile.rows, tile.cols});
  move_inside(s, "y", {"group", "pixel", "feature"});
  // Each task transposes or widens its own pixels, in its cache.
  if (s.variant("layout", "NCHW")) {
    s.reorder(s.vectorize("patches.k", s.lanes()), "patches.pixel");
    return s.compute_at("patches", sum_planes(s, tile, {"k"}, 128));
  }
  accumulate_tile(s, "sum", tile, {"k"});
  unroll_depth(s, "sum.k");
  const bool widens = s.dtype("x") != f32;
  const Name task = share_tiles(s, tile, pixel_tiles(s), widens ? 128 : 32);
  if (widens) {
    s.vectorize("patches.k", s.lanes());
    s.compute_at("patches", task);
  } else {
    s.compute_inline("patches");
  }
  // A panel is short, so the cost of finding a pixel is shared among several.
  s.reorder("y.pixel_inner", "y.feature_outer_inner");
  s.compute_at("sum", "y.pixel_outer_inner");
  vectorize_side(s, "y", tile.cols);
}

// A task copies its pixels' patches, so that a tile's rows are evenly spaced.
void schedule_on_unit(Schedule& s) {
  if (s.variant("path", "few_channels")) s.flatten("sum.across", "sum.k", 4, 32);
  const Tile tile = matrix_tile(s, "pixel", "feature");
  block_pairs(s, "filters", tile.cols, "k");
  s.prepack("filters");
  parallel_through(s, "filters", "filters.feature_outer");
  const bool planar = s.variant("layout", "NCHW"), pointwise = s.variant("path", "pointwise");
  const bool few = s.variant("path", "few_channels");
  if (few) {
    s.compute_inline("padded");
    s.keep_narrow("lines");
    s.unroll("lines.place", 4);
    parallel_through(s, "lines", "lines.row");
  } else if (!pointwise) {
    s.keep_narrow("padded");
    pad_image(s, 2 * s.lanes());
  } else {
    s.compute_inline("padded");
  }
  s.keep_narrow("patches");
  s.split("patches.pixel", tile.rows.size);
  move_inside(s, "patches", {"pixel_inner", "k"});
  s.block("patches");
  const Name runs = s.vectorize("patches.k", 2 * s.lanes());
  if (planar && pointwise) s.reorder(runs, "patches.pixel_inner");
  // Finding a pixel costs more than copying one of its taps.
  if (few) s.reorder(runs, "patches.pixel_inner", "patches.down");
  if (!few && !pointwise) s.reorder("patches.pixel_inner", "patches.down", "patches.across");
  block_tiles(s, "sum", {tile.rows, tile.cols});
  accumulate_on_unit(s, "sum", tile, "k");
  move_inside(s, "y", {"pixel", "feature"});
  if (!few) move_inside(s, "y", {"group", "pixel", "feature"});
  // A panel of filters serves at least two tiles.
  const Size pixels = s.knob("task_pixels", {std::max(32, 2 * s.matrix_rows()), 32, 64, 128, 256});
  s.compute_at("patches", share_tiles(s, tile, pixels / tile.rows.size, 256, true));
  s.reorder("y.feature_outer_inner", "y.pixel_outer_inner");
  s.compute_at("sum", "y.pixel_outer_inner");
  s.vectorize("y.feature_inner");
}

void schedule_winograd(Schedule& s, bool wide) {
  const Tile tile = tile_of(s, "patch");
  pad_image(s, s.lanes());
  block_panels(s, "filters", tile.cols, {"down", "across", "k"});
  s.prepack("filters");
  parallel_through(s, "filters", "filters.feature_outer");
  // Each lane is a load of its own, so longer vectors are more code, and slower too.
  s.vectorize("filters.feature_inner", 8);
  move_inside(s, "filters", {"down", "across", "feature_inner_inner"});
  for (const char* loop : {"filters.across", "patches.across", "y.col"}) s.unroll(loop);
  // All of a wide patch would not fit in the registers.
  if (!wide) s.unroll("filters.down"), s.unroll("y.row");
  move_inside(s, "sum", {"feature", "patch"});
  block_tiles(s, "sum", {tile.rows, tile.cols});
  move_inside(s, "sum", {"k", "patch_inner", "feature_inner"});
  const StageLoops sums = s.buffer_at("sum", "sum.patch_outer");
  accumulate_tile(s, sums, tile, {"k"});
  accumulate_tile(s, "sum", tile, {});
  // In a network, the filters of a small image come from memory, and are used just a few times.
  s.prefetch("filters", sums["k"], s.knob("elements_ahead", {2048, 512, 8192}));
  // Four steps of the larger tile would be more than may be unrolled.
  unroll_depth(s, sums["k"], s.registers() > 16 ? 1 : 4);

  move_inside(s, "y", {"patch", "feature", "row", "col"});
  s.compute_at("sum",
               share_tiles(s, tile, s.knob("patch_tiles", {wide ? 3 : 4, 1, 2, 3, 4, 8}), 64));
  move_inside(s, "y", {"patch_inner", "feature_outer_inner", "feature_inner"});
  s.vectorize("y.feature_inner", s.lanes());
  move_inside(s, "y", {"row", "col", "feature_inner_inner"});
  s.compute_at("patches", "sum.down");
  s.vectorize("patches.k", s.lanes());
  move_inside(s, "patches", {"across", "k_inner"});
}

// NHWC: the vectors lie along the channels.
void schedule_depthwise_pixels(Schedule& s) {
  const Tile tile{{"col", s.knob("tile_cols", {4, 2, 6})}, {"channel", 2 * s.lanes()}};
  block_panels(s, "filters", tile.cols, {"down", "across"});
  s.prepack("filters");
  block_tiles(s, "padded", {tile.cols});
  vectorize_side(s, "padded", tile.cols);
  block_tiles(s, "sum", {tile.rows, tile.cols});
  accumulate_tile(s, "sum", tile, {"down", "across"});
  block_tiles(s, "y", {tile.rows, tile.cols});
  s.compute_at("padded",
               parallel_through(s, "y", s.split("y.row", s.knob("rows", {7, 2, 4, 14, 28}))[0]));
  // Going down a narrow strip, the lines that two rows share stay in the nearest cache.
  s.reorder("y.col_outer", "y.row_inner");
  s.compute_at("sum", "y.channel_outer");
  s.unroll("y.col_inner");
  vectorize_side(s, "y", tile.cols);
}

// NCHW: they lie along the lines.
void schedule_depthwise_planes(Schedule& s) {
  const Tile tile{{"row", s.knob("tile_lines", {8, 4, 7, 14})}, {"col", s.lanes()}};
  s.prepack("filters");
  move_inside(s, "padded", {"row", "col"});
  s.block("padded");
  s.vectorize("padded.col", s.lanes());
  block_tiles(s, "sum", {tile.rows, tile.cols});
  accumulate_tile(s, "sum", tile, {"down", "across"});
  block_tiles(s, "y", {tile.rows, tile.cols});
  const Name band =
      parallel_through(s, "y", s.split("y.row_outer", s.knob("band_tiles", {8, 2, 16}))[0]);
  s.compute_at("padded", band);
  s.compute_at("sum", "y.row_outer_inner");
  s.reorder("y.row_inner", "y.col_outer");
  vectorize_side(s, "y", tile.cols);
  s.specialize("stride[1]", 1);
}

void schedule_conv2d_cpu(Schedule& s) {
  const bool on_unit = s.has_matrix_unit() && s.dtype("x") == bf16;
  if (s.variant("path", "few_channels") && !on_unit) {
    s.fall_back();
    // A loop over so few channels is best unrolled.
    s.specialize("group_C", 3);
    return schedule_general(s);
  }
  // A matrix unit would be called for each tap, with hardly anything to add up.
  if (s.variant("path", "shallow")) return schedule_general(s);
  if (on_unit && !s.variant("path", "depthwise")) {
    if (is_winograd(s)) s.fall_back();
    return schedule_on_unit(s);
  }
  if (s.variant("path", "general")) return schedule_general(s);
  if (s.variant("path", "pointwise")) return schedule_pointwise_filters(s);
  if (is_winograd(s)) return schedule_winograd(s, s.variant("path", "winograd_4"));
  s.variant("layout", "NCHW") ? schedule_depthwise_planes(s) : schedule_depthwise_pixels(s);
}

void schedule_conv2d_gpu(Schedule& s) {
  // Transforms and padded channels would cost a GPU more than they save.
  if (is_winograd(s) || s.variant("path", "few_channels")) s.fall_back();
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

std::vector<Op::Path> conv2d_paths(const Op& op) {
  const Expr channels = op.dim("group_C"),
             dense = op.dim("groups") == 1 && op.dim("dilation[1]") == 1;
  return {{"few_channels", channels > 0 && channels <= 4 && dense},
          {"shallow", channels < 16},
          {"general"}};
}

HALYARD_PATHS(conv2d, conv2d_paths);
HALYARD_CPU_SCHEDULE(conv2d, schedule_conv2d_cpu);
HALYARD_GPU_SCHEDULE(conv2d, schedule_conv2d_gpu);

}  // namespace
}  // namespace halyard
