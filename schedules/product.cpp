#include "dsl/paths.h"
#include "dsl/registry.h"
#include "schedules/gpu_tiles.h"
#include "schedules/recipes.h"
#include "schedules/tiles.h"

namespace halyard {
namespace {

// Gives each task so many tiles down and across. Returns the loops over tasks, and over the tiles
// in one of a task's panels.
std::array<Name, 2> share_panels(Schedule& s, const Tile& tile, const Size& down,
                                 const Size& across) {
  block_tiles(s, "y", {tile.rows, tile.cols});
  const auto [rows, cols, row, col] = s.tile("y.row_outer", "y.col_outer", down, across);
  s.reorder(col, row);
  return {parallel_through(s, "y", cols), row};
}

// A copy of the left operand in f32, unless it is in that already.
void widen_rows(Schedule& s, const std::string& left = "x") {
  if (s.dtype(left) == f32) return;
  const StageLoops copy = s.buffer(left);
  s.vectorize(copy["k"], 2 * s.lanes());
  parallel_through(s, copy, copy["row"]);
}

// With few rows, there is no time to rearrange the weights.
void schedule_dots(Schedule& s, bool one_row) {
  const Tile tile =
      one_row ? Tile{{"row", 1}, {"col", 8}} : Tile{{"row", 4}, {"col", s.registers() * 3 / 16}};
  widen_rows(s);
  block_tiles(s, "sum", {tile.rows, tile.cols});
  s.compute_at("sum", share_panels(s, tile, 16, 4)[1]);
  accumulate_dots(s, "sum", tile, "k");
}

// A task goes through k in slices, and through its tiles in this order within each.
void slice_sum(Schedule& s, const Tile& tile, const Size& slice, int rows, const Size& panels,
               const std::array<std::string, 2>& order) {
  s.split("sum.k", slice);
  block_tiles(s, "sum", {tile.rows, tile.cols});
  move_inside(s, "sum", {"k_outer", order[0], order[1], "k_inner", "row_inner", "col_inner"});
  s.compute_at("sum",
               share_panels(s, tile, s.knob("task_rows", {rows, 128, 256, 512}) / tile.rows.size,
                            panels)[0]);
  s.vectorize("y.col_inner", s.lanes());
}

// A slice of a tile's rows stays in the nearest cache, and one of the task's panels in the next. So
// the rows are read where they lie, whatever their stride. Returns the stage of a tile's sums.
StageLoops schedule_in_registers(Schedule& s, const Tile& tile, const std::string& left) {
  widen_rows(s, left);
  // Four panels are 144 KB with AVX2, and twice that with AVX-512.
  slice_sum(s, tile, s.knob("slice", {384, 128, 256, 512}), 256, s.knob("task_panels", {4, 2, 8}),
            {"row_outer", "col_outer"});
  StageLoops partial = s.rfactor("sum.k_outer");
  s.compute_at(partial, "sum.col_outer");
  accumulate_tile(s, partial, tile, {"k_inner"});
  accumulate_tile(s, "sum", tile, {});
  return partial;
}

void schedule_on_unit(Schedule& s, const Tile& tile, const std::string& left) {
  // With AMX, a slice of a panel stays in the nearest cache. It is no power of two, or all of a
  // tile's rows would fall in one set of the cache.
  const bool amx = s.matrix_rows() > 8;
  const Size slice = s.knob("unit_slice", {amx ? 544 : 1056, 544, 1056, 2080});
  const StageLoops rows = s.buffer(left);
  s.keep_narrow(rows);
  s.split(rows["k"], slice);
  s.split(rows["row"], tile.rows.size);
  move_inside(s, rows, {"row_inner", "k_inner"});
  s.block(rows);
  s.vectorize(rows["k_inner"], 2 * s.lanes());
  parallel_through(s, rows, rows["row_outer"]);

  slice_sum(s, tile, slice, amx ? 512 : 256, 4, {"col_outer", "row_outer"});
  accumulate_on_unit(s, "sum", tile, "k_inner");
}

// One row uses each weight once, and memory gives more to several streams than to one. So the tile
// lies across several panels. It would fill just a 32nd of a matrix unit, so vectors read the pairs
// that were packed for that.
void schedule_one_row(Schedule& s, const TileSide& panel, bool pairs) {
  const Size panels = s.knob("panels", {4, 2, 8});
  widen_rows(s);
  if (pairs) s.split("sum.k", s.microkernel(bf16).value_or(Microkernel{}).interleave);
  for (const char* stage : {"sum", "y"}) {
    block_tiles(s, stage, {panel});
    s.split(s.get_loops()[stage]["col_outer"], panels);
    move_inside(s, stage, {"col_outer_inner", "col_inner"});
    s.block(stage);
  }
  if (pairs) s.unroll("sum.k_inner");
  s.unroll("sum.col_outer_inner");
  vectorize_side(s, "sum", panel);
  s.compute_at("sum", parallel_through(s, "y", "y.col_outer_outer"));
  s.vectorize("y.col_inner", s.lanes());
}

void schedule_linear_cpu(Schedule& s) {
  const bool packed = s.variant("packed"), one_row = s.variant("path", "one_row");
  if (!packed && !s.variant("path", "many_rows")) return schedule_dots(s, one_row);

  // Every path packs the weights in the same way.
  const bool on_unit = s.has_matrix_unit() && s.dtype("x") == bf16;
  const Tile tile = on_unit ? matrix_tile(s, "row", "col") : register_tile(s, "row", "col", 3);
  const StageLoops panels = s.buffer("weight");
  if (on_unit) {
    block_pairs(s, panels, tile.cols, "k");
  } else {
    if (packed) s.keep_narrow(panels);
    transpose_panels(s, panels, tile.cols, {"k"});
  }
  if (one_row) {
    schedule_one_row(s, tile.cols, on_unit);
  } else if (on_unit) {
    schedule_on_unit(s, tile, "x");
  } else {
    const Name depth = schedule_in_registers(s, tile, "x")["k_inner"];
    // Few rows leave the weights little time to arrive from memory.
    if (s.variant("path", "few_rows")) {
      s.prefetch(panels, depth, s.knob("steps_ahead", {64, 16, 256}) * tile.cols.size);
    } else if (packed && s.dtype("weight") == bf16) {
      // Widening bf16 takes two instructions, so many rows repay doing it once for a slice.
      vectorize_side(s, s.buffer_at(panels, "sum.k_outer"), tile.cols);
    }
    unroll_depth(s, depth);
  }
  if (!packed) return s.compute_at(panels, on_unit ? "sum.col_outer" : "sum.k_outer");
  s.prepack(panels);
  s.parallel(panels["col_outer"]);
}

void schedule_matmul_cpu(Schedule& s) {
  const StageLoops panels = s.buffer("b");
  if (s.has_matrix_unit() && s.dtype("a") == bf16) {
    const Tile tile = matrix_tile(s, "row", "col");
    block_pairs(s, panels, tile.cols, "k");
    schedule_on_unit(s, tile, "a");
  } else {
    const Tile tile = register_tile(s, "row", "col", 3);
    block_panels(s, panels, tile.cols, {"k"});
    move_inside(s, panels, {"col_outer", "col_inner"});
    vectorize_side(s, panels, tile.cols);
    unroll_depth(s, schedule_in_registers(s, tile, "a")["k_inner"]);
  }
  s.compute_at(panels, "sum.k_outer");
}

void schedule_linear_gpu(Schedule& s) {
  if (s.variant("path", "many_rows"))
    return schedule_product_gpu(s, "y", "sum", {s.buffer("x"), "row", "k"},
                                {s.buffer("weight"), "col", "k"});
  // A warp takes one row of the weights, for a few rows of x.
  const Size rows = s.variant("path", "one_row") ? 1 : 4;
  const auto [across, down, warp, row] = s.tile("y.col", "y.row", 4, rows);
  s.gpu_blocks(across);
  s.gpu_blocks(down);
  s.gpu_threads(warp);
  s.unroll(row);
  s.compute_at("sum", warp);
  s.gpu_lanes(s.vectorize("sum.k", s.lanes()), 32);
  move_inside(s, "sum", {"k_outer_inner", "k_outer_outer", "row", "k_inner"});
  s.unroll("sum.row", rows);
}

void schedule_matmul_gpu(Schedule& s) {
  schedule_product_gpu(s, "y", "sum", {s.buffer("a"), "row", "k"}, {s.buffer("b"), "col", "col"});
}

std::vector<Op::Path> linear_paths(const Op& op) {
  const Expr rows = op.dim("rows");
  return {{"one_row", rows <= 1}, {"few_rows", rows <= 48}, {"many_rows"}};
}

HALYARD_PATHS(linear, linear_paths);
HALYARD_CPU_SCHEDULE(linear, schedule_linear_cpu);
HALYARD_GPU_SCHEDULE(linear, schedule_linear_gpu);
HALYARD_CPU_SCHEDULE(matmul, schedule_matmul_cpu);
HALYARD_GPU_SCHEDULE(matmul, schedule_matmul_gpu);

}  // namespace
}  // namespace halyard
