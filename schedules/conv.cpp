#include <climits>

#include "dsl/paths.h"
#include "dsl/registry.h"
#include "ops/window.h"
#include "schedules/gpu_recipes.h"
#include "schedules/internal/analysis.h"
#include "schedules/matmul.h"
#include "schedules/recipes.h"

namespace halyard {
namespace {

// A network's first layer has too few channels to fill a matrix unit, unless a line of its filter
// is summed as one. A shallow sum is not worth a matrix unit at all.
constexpr int kFewChannels = 4, kShallow = 16;

std::vector<Op::Path> conv2d_paths(const Op& op) {
  const Expr channels = op.dim("group_C"),
             dense = op.dim("groups") == 1 && op.dim("dilation[1]") == 1;
  return {{"few_channels", channels > 0 && channels <= kFewChannels && dense},
          {"small_groups", channels < kShallow && op.dim("group_O") <= kFewestFilters},
          {"shallow", channels < kShallow},
          {"fewest_filters", op.dim("group_O") <= kFewestFilters},
          {"few_filters", op.dim("group_O") <= kFewFilters},
          {"general"}};
}

bool is_pointwise(const Schedule& s) {
  return s.variant("path", "pointwise") || s.variant("path", "pointwise_few_filters");
}

bool is_depthwise(const Schedule& s) {
  return s.variant("path", "depthwise") || s.variant("path", "depthwise_wide");
}

bool is_shallow(const Schedule& s) {
  return s.variant("path", "shallow") || s.variant("path", "small_groups");
}

bool has_few_filters(const Schedule& s) {
  return s.variant("path", "few_filters") || s.variant("path", "fewest_filters");
}

bool is_winograd(const Schedule& s) {
  return s.variant("path", "winograd_2") || s.variant("path", "winograd_2_few_filters") ||
         s.variant("path", "winograd_4");
}

// The most filters that a group has on this path.
int most_filters(const Schedule& s) {
  if (internal::is_path(s, "fewest_filters") || internal::is_path(s, "small_groups"))
    return kFewestFilters;
  for (const char* path : {"few_filters", "pointwise_few_filters", "winograd_2_few_filters"}) {
    if (internal::is_path(s, path)) return kFewFilters;
  }
  return INT_MAX;
}

// The tile's width decides how the filters are packed, so only its height can follow the image.
Matmul in_vectors(Schedule& s, const std::string& rows, std::vector<std::string> depth) {
  if (const int vectors = most_filters(s) / s.lanes().value(); vectors < even_tile_width(s)) {
    // Each row's address takes a register, of which there are too few for a taller tile.
    return {s, {{rows, 12}, {"feature", vectors * s.lanes()}}, std::move(depth)};
  }
  Tile tile = register_tile(s, rows, "feature", even_tile_width(s));
  tile.rows.size = s.knob("tile_rows", {tile.rows.size.value(), 5, 4, 2});
  return {s, tile, std::move(depth)};
}

// The image with its padding, with the channels last.
void pad_image(Schedule& s, const Size& lanes) {
  const Name vectors = s.vectorize("padded.channel", lanes);
  if (s.variant("layout", "NCHW")) s.reorder(vectors, "padded.col");
  parallel_through(s, "padded", "padded.row");
}

void pack_filters(Schedule& s, const Split& panels) {
  s.prepack("filters");
  parallel_through(s, "filters", panels.outer);
}

// The loops of y: over tasks, over a task's tiles, and within a tile.
struct ConvTasks {
  Name task, row_tile, panel, row, feature;
};

// Each task has some tiles of rows, and by default this many features.
ConvTasks share_tiles(Schedule& s, const Tile& tile, const Size& tiles, int features,
                      bool by_feature = false) {
  const Size wanted = s.knob("task_features", {features, 16, 32, 64, 128, 256});
  const Size panels = (wanted + tile.cols.size - 1) / tile.cols.size;
  const std::vector<Split> blocks = block_tiles(s, "y", {tile.rows, tile.cols});
  const auto [down, across, row, col] = s.tile(blocks[0].outer, blocks[1].outer, tiles, panels);
  // A thread keeps either its part of the image or its part of the filters.
  const bool keeps_filters = s.knob("by_feature", {by_feature ? 1 : 0, 0, 1}).value() != 0;
  if (keeps_filters) s.reorder(across, down);
  return {parallel_through(s, "y", keeps_filters ? down : across), row, col, blocks[0].inner,
          blocks[1].inner};
}

Size pixel_tiles(Schedule& s) { return s.knob("task_tiles", {16, 1, 4, 8, 32, 64}); }

// For NCHW: sums a panel for all of a task's pixels, which can then be stored in long runs. The
// pixels of a transposed convolution are not `adjacent` in y, but a stride apart.
void sum_planes(Schedule& s, const Matmul& matmul, const Matmul::Tiles& sum, bool adjacent) {
  unroll_depth(s, matmul.accumulate_at("sum", sum.cols.outer)["k"]);
  const Tile& tile = matmul.tile();
  const ConvTasks y =
      share_tiles(s, {{"pixel", pixel_tiles(s) * tile.rows.size}, tile.cols}, 1, 64);
  s.compute_at("sum", y.panel);
  // Rounding to 16 bits is slow enough to be worth a vector, even if its lanes are stored singly.
  if (adjacent || s.dtype("y") != f32) {
    s.reorder(s.vectorize(y.feature, s.lanes()), y.row);
  } else {
    // Finding a pixel then serves all features, and a few pixels share a line of the cache.
    s.unroll(s.split(y.row, 8)[1]);
    const std::vector<Name> loops = s.get_loops()["y"].loops();
    s.reorder(y.feature, loops.end()[-2]);
  }
}

void schedule_general(Schedule& s, bool stores_planes, bool adjacent = true) {
  const Matmul matmul = in_vectors(s, "pixel", {"down", "across", "k"});
  pad_image(s, s.lanes());
  pack_filters(s, matmul.store_panels("filters", Matmul::Source::along_depth));
  s.compute_inline("patches");
  const Matmul::Tiles sum = matmul.block("sum");
  move_inside(s, "y", {"group", "pixel", "feature"});
  if (stores_planes) return sum_planes(s, matmul, sum, adjacent);

  matmul.accumulate("sum");
  unroll_depth(s, "sum.k");
  const ConvTasks y = share_tiles(s, matmul.tile(), pixel_tiles(s), 64);
  // A panel is long, so it stays in the cache while the pixels pass.
  s.reorder(y.panel, y.row_tile);
  s.compute_at("sum", y.row_tile);
  vectorize_side(s, "y", matmul.tile().cols);
}

// The runtime makes a contiguous image one line, in which it takes no division to find a pixel.
void specialize_one_line(Schedule& s) {
  s.specialize("OH", 1);
  s.specialize_also("stride[1]", 1);
}

void schedule_pointwise_filters(Schedule& s) {
  specialize_one_line(s);
  const Matmul matmul = in_vectors(s, "pixel", {"k"});
  pack_filters(s, matmul.store_panels("filters", Matmul::Source::along_depth));
  s.compute_inline("padded");
  const Matmul::Tiles sum = matmul.block("sum");
  move_inside(s, "y", {"group", "pixel", "feature"});
  if (s.variant("layout", "NCHW")) {
    // The image is transposed once, for all the tasks that have its pixels.
    const auto [runs, pixel] = s.split("patches.pixel", 64);
    s.reorder(s.vectorize("patches.k", s.lanes()), pixel);
    parallel_through(s, "patches", runs);
    return sum_planes(s, matmul, sum, true);
  }
  matmul.accumulate("sum");
  unroll_depth(s, "sum.k");
  const bool widens = s.dtype("x") != f32;
  const ConvTasks y = share_tiles(s, matmul.tile(), pixel_tiles(s), widens ? 128 : 32);
  if (widens) {
    // Each task widens its own pixels, in its cache.
    s.vectorize("patches.k", s.lanes());
    s.compute_at("patches", y.task);
  } else {
    s.compute_inline("patches");
  }
  // A panel is short, so the cost of finding a pixel is shared among several.
  s.reorder(y.row, y.panel);
  s.compute_at("sum", y.row_tile);
  vectorize_side(s, "y", matmul.tile().cols);
}

// A task copies its pixels' patches, so that a tile's rows are evenly spaced.
void schedule_on_unit(Schedule& s) {
  const bool planar = s.variant("layout", "NCHW"), pointwise = is_pointwise(s);
  const bool few = s.variant("path", "few_channels");
  // A tall tile's instruction takes 32 terms at once.
  const bool short_lines = few && s.matrix_rows() <= 8;
  if (few) s.flatten("sum.across", "sum.k", kFewChannels, short_lines ? 16 : 32);
  if (pointwise) specialize_one_line(s);
  const Matmul matmul = Matmul::best(s, s.dtype("x"), "pixel", "feature", {"k"});
  const Tile& tile = matmul.tile();
  pack_filters(s, matmul.store_panels("filters", Matmul::Source::along_depth));
  if (few || pointwise) {
    s.compute_inline("padded");
  } else {
    s.keep_narrow("padded");
    pad_image(s, 2 * s.lanes());
  }
  if (few) {
    s.keep_narrow("lines");
    s.unroll("lines.place", kFewChannels);
    parallel_through(s, "lines", "lines.row");
  }

  s.keep_narrow("patches");
  const Name pixel = s.split("patches.pixel", tile.rows.size)[1];
  s.store("patches", {.order = {pixel.own_name(), "k"}});
  const Name vectors = s.vectorize("patches.k", (short_lines ? 1 : 2) * s.lanes());
  if (planar && pointwise) s.reorder(vectors, pixel);
  // Finding a pixel costs more than copying one of its taps.
  if (few) s.reorder(vectors, pixel, "patches.down");
  if (!few && !pointwise) s.reorder(pixel, "patches.down", "patches.across");
  matmul.block("sum");
  matmul.accumulate("sum");

  if (!few) move_inside(s, "y", {"group"});
  move_inside(s, "y", {"pixel", "feature"});
  // A panel of filters serves at least two tiles, and more where the patches are short.
  const int usual = few ? 128 : std::max(32, 2 * tile.rows.size.value());
  const Size pixels = s.knob("task_pixels", {usual, 32, 64, 128, 256});
  const ConvTasks y = share_tiles(s, tile, pixels / tile.rows.size, 256, true);
  s.compute_at("patches", y.task);
  s.reorder(y.panel, y.row_tile);
  s.compute_at("sum", y.row_tile);
  s.vectorize(y.feature);
}

// Returns the new loop over lanes.
Name vectorize_lanes(Schedule& s, const Name& loop, const Size& lanes) {
  s.vectorize(loop, lanes);
  return s.get_loops().owner(loop).loops().back();
}

void schedule_winograd(Schedule& s, bool wide) {
  const Matmul matmul = in_vectors(s, "patch", {"k"});
  pad_image(s, s.lanes());
  const Split panels = block_panels(s, "filters", matmul.tile().cols, {"down", "across", "k"});
  pack_filters(s, panels);
  // Each lane is a load of its own, so longer vectors are more code, and slower too.
  move_inside(s, {"filters.down", "filters.across", vectorize_lanes(s, panels.inner, 8)});
  for (const char* loop : {"filters.across", "patches.across", "y.col"}) s.unroll(loop);
  // All of a wide patch would not fit in the registers.
  if (!wide) s.unroll("filters.down"), s.unroll("y.row");
  move_inside(s, "sum", {"feature", "patch"});
  const Matmul::Tiles sum = matmul.block("sum");
  move_inside(s, {"sum.k", sum.rows.inner, sum.cols.inner});
  const StageLoops sums = matmul.accumulate_at("sum", sum.rows.outer);
  // In a network, the filters of a small image come from memory, and are used just a few times.
  s.prefetch("filters", sums["k"], s.knob("elements_ahead", {2048, 512, 8192}));
  // Four steps of the larger tile would be more than may be unrolled.
  unroll_depth(s, sums["k"], s.registers() == 16 ? 4 : 1);

  move_inside(s, "y", {"patch", "feature", "row", "col"});
  const ConvTasks y =
      share_tiles(s, matmul.tile(), s.knob("patch_tiles", {wide ? 3 : 4, 1, 2, 3, 4, 8}), 64);
  s.compute_at("sum", y.task);
  move_inside(s, {y.row, y.panel, y.feature});
  move_inside(s, {"y.row", "y.col", vectorize_lanes(s, y.feature, s.lanes())});
  s.compute_at("patches", "sum.down");
  move_inside(s, {"patches.across", vectorize_lanes(s, "patches.k", s.lanes())});
}

// NHWC: the vectors lie along the channels.
void schedule_depthwise_pixels(Schedule& s) {
  const bool wide = s.variant("path", "depthwise_wide");
  const Matmul taps(s, {{"col", s.knob("tile_cols", {4, 2, 6})}, {"channel", 2 * s.lanes()}},
                    {"down", "across"});
  const TileSide& channels = taps.tile().cols;
  s.store("filters", {.order = {"down", "across"}, .blocks = {channels}, .packed = true});
  // A wide filter reads each pixel often enough to repay a padded copy.
  if (wide) {
    block_tiles(s, "padded", {channels});
    vectorize_side(s, "padded", channels);
    parallel_through(s, "padded", "padded.row");
  }
  taps.block("sum");
  taps.accumulate("sum");
  const Matmul::Tiles y = taps.block("y");
  const auto [bands, row] = s.split("y.row", s.knob("rows", {wide ? 7 : 2, 1, 2, 4, 7, 14, 28}));
  const Name task = parallel_through(s, "y", bands);
  s.unroll(y.rows.inner);
  vectorize_side(s, "y", channels);
  if (wide) {
    // Going down a narrow strip, the lines that two rows share stay in the nearest cache.
    s.reorder(y.rows.outer, row);
    return s.compute_at("sum", y.cols.outer);
  }
  s.compute_inline("padded");
  s.compute_at("sum", y.cols.outer);
  s.specialize_interior(task, row, y.rows.outer, y.cols.outer);
  // At the image's border, the vectors are still whole.
  s.specialize_interior(y.cols.outer);
  // With a line of the filter unrolled, neighbouring pixels share their loads.
  s.specialize("KW", 3);
  for (const char* step : {"stride[1]", "dilation[1]"}) s.specialize_also(step, 1);
}

// NCHW: they lie along the lines.
void schedule_depthwise_planes(Schedule& s) {
  const Matmul taps(s, {{"row", s.knob("tile_lines", {7, 4, 8, 14})}, {"col", s.lanes()}},
                    {"down", "across"});
  s.prepack("filters");
  s.store("padded", {.order = {"row", "col"}});
  s.vectorize("padded.col", s.lanes());
  taps.block("sum");
  taps.accumulate("sum");
  const Matmul::Tiles y = taps.block("y");
  const auto [bands, tile] = s.split(y.rows.outer, s.knob("band_tiles", {8, 2, 16}));
  const Name task = parallel_through(s, "y", bands);
  s.compute_at("padded", task);
  s.compute_at("sum", tile);
  s.reorder(y.rows.inner, y.cols.outer);
  vectorize_side(s, "y", taps.tile().cols);
  s.specialize_interior(task, tile);
  for (const int stride : {1, 2}) s.specialize("stride[1]", stride);
  // With all nine taps unrolled, neighbouring lines share their loads.
  s.specialize("KW", 3);
  s.specialize_also("KH", 3);
  for (const char* step : {"stride[0]", "stride[1]", "dilation[0]", "dilation[1]"})
    s.specialize_also(step, 1);
}

void schedule_conv2d_cpu(Schedule& s) {
  const bool on_unit = s.microkernel(s.dtype("x")).has_value(),
             planar = s.variant("layout", "NCHW");
  if (s.variant("path", "few_channels") && !on_unit) {
    s.fall_back();
    // A loop over so few channels is best unrolled.
    s.specialize("group_C", 3);
    return schedule_general(s, planar);
  }
  // A matrix unit would be called for each tap, with hardly anything to add up.
  if (is_shallow(s)) return schedule_general(s, planar);
  const bool few_filters = has_few_filters(s);
  if (on_unit && !is_depthwise(s)) {
    if (is_winograd(s) || few_filters) s.fall_back();
    return schedule_on_unit(s);
  }
  if (few_filters || s.variant("path", "general")) return schedule_general(s, planar);
  if (is_pointwise(s)) return schedule_pointwise_filters(s);
  if (is_winograd(s)) return schedule_winograd(s, s.variant("path", "winograd_4"));
  planar ? schedule_depthwise_planes(s) : schedule_depthwise_pixels(s);
}

void schedule_conv2d_gpu(Schedule& s) {
  const bool few = s.variant("path", "few_channels"), shallow = few || is_shallow(s);
  const bool flattens = few && s.dtype("x") != f32 && s.microkernel(s.dtype("x"));
  // Transforms would cost a GPU more than they save, so those paths share the last one's kernel.
  if (is_winograd(s) || s.variant("path", "general") || has_few_filters(s) || (few && !flattens))
    s.fall_back();
  if (flattens) {
    s.flatten("sum.across", "sum.k", kFewChannels, 16);
    s.compute_inline("lines");
  }
  s.compute_inline("padded");
  if (is_depthwise(s)) {
    s.variant("packed") ? gpu_prepack_constants(s) : s.compute_inline("filters");
    return s.compute_at("sum", gpu_flatten(s, "y", 1));
  }
  schedule_matmul_gpu(s, "y", "sum", shallow);
}

void schedule_conv_transpose2d_cpu(Schedule& s) {
  s.resize("taps_at_once", 1);
  schedule_general(s, s.variant("layout", "NCHW"), false);
}

void schedule_conv_transpose2d_gpu(Schedule& s) {
  s.compute_inline("padded");
  schedule_matmul_gpu(s, "y", "sum");
}

HALYARD_CPU_SCHEDULE(conv_transpose2d, schedule_conv_transpose2d_cpu);
HALYARD_GPU_SCHEDULE(conv_transpose2d, schedule_conv_transpose2d_gpu);
HALYARD_PATHS(conv2d, conv2d_paths);
HALYARD_CPU_SCHEDULE(conv2d, schedule_conv2d_cpu);
HALYARD_GPU_SCHEDULE(conv2d, schedule_conv2d_gpu);

}  // namespace

}  // namespace halyard
