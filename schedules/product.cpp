#include "dsl/registry.h"
#include "schedules/gpu_recipes.h"
#include "schedules/gpu_tiles.h"
#include "schedules/recipes.h"
#include "schedules/schedules.h"
#include "schedules/tiles.h"

namespace halyard {
namespace {

// Gives each task so many tiles down and across. Returns the loops over tasks, and over a task's
// panels and its tiles in each.
std::array<Name, 3> share_tiles(Schedule& s, const Tile& tile, const Size& down,
                                const Size& across) {
  block_tiles(s, "y", {tile.rows, tile.cols});
  const auto [rows, cols, row, col] = s.tile("y.row_outer", "y.col_outer", down, across);
  s.reorder(col, row);
  return {parallel_through(s, "y", cols), col, row};
}

// A copy in f32, unless the tensor is in that already.
void widen_rows(Schedule& s, const std::string& input) {
  if (s.dtype(input) == f32) return;
  const StageLoops copy = s.buffer(input);
  const std::vector<Name> loops = copy.loops();
  s.vectorize(loops.back(), 2 * s.lanes());
  parallel_through(s, copy, loops[loops.size() - 2]);
}

// With few rows, there is no time to rearrange the weights.
void schedule_dots(Schedule& s, bool one_row) {
  const Tile tile =
      one_row ? Tile{{"row", 1}, {"col", 8}} : Tile{{"row", 4}, {"col", s.registers() * 3 / 16}};
  widen_rows(s, "x");
  block_tiles(s, "sum", {tile.rows, tile.cols});
  s.compute_at("sum", share_tiles(s, tile, 16, 4)[2]);
  accumulate_dots(s, "sum", tile, "k");
}

// A task goes through k in slices, so that a slice of a panel stays in the nearest cache while all
// the task's rows use it.
void schedule_slices(Schedule& s, const Tile& tile, const std::string& left, const Name& panels) {
  const Size slice = s.knob("slice", {256, 128, 512});
  const StageLoops rows = s.buffer(left);
  s.split(rows["k"], slice);
  move_inside(s, rows, {"row", "k_inner"});
  block_tiles(s, rows, {tile.rows});
  move_inside(s, rows, {"k_inner"});
  s.vectorize(rows["k_inner"], s.lanes());
  parallel_through(s, rows, rows["row_outer"]);

  s.split("sum.k", slice);
  block_tiles(s, "sum", {tile.rows, tile.cols});
  move_inside(s, "sum", {"k_outer", "col_outer", "row_outer", "k_inner", "row_inner", "col_inner"});
  const StageLoops partial = s.rfactor("sum.k_outer");
  s.compute_at(partial, "sum.row_outer");
  accumulate_tile(s, partial, tile, {"k_inner"});
  accumulate_tile(s, "sum", tile, {});
  s.prefetch(panels, partial["k_inner"], slice * tile.cols.size);

  s.compute_at("sum", share_tiles(s, tile, s.knob("task_rows", {256, 128, 512}) / tile.rows.size,
                                  s.knob("task_panels", {4, 2, 8}))[0]);
  s.vectorize("y.col_inner", s.lanes());
  
}

// Of a matrix whose rows become the columns of panels: each row is read a cache line at a time.
void transpose_panels(Schedule& s, const StageLoops& panels) {
  s.unroll(panels["k"], 16);
  move_inside(s, panels, {"k_inner"});
}

}  // namespace

void schedule_linear_cpu(Schedule& s) {
  const bool packed = s.variant("packed"), one_row = s.variant("path", "one_row");
  if (!packed && !s.variant("path", "many_rows")) return schedule_dots(s, one_row);

  Tile tile = register_tile(s, "row", "col", 3);
  const StageLoops panels = s.buffer("weight");
  if (packed) s.keep_narrow(panels);
  block_panels(s, panels, tile.cols, {"k"});
  transpose_panels(s, panels);
  if (packed) {
    s.prepack(panels);
    s.parallel(panels["col_outer"]);
  }
  if (one_row) tile.rows.size = 1;
  schedule_slices(s, tile, "x", panels);
  if (!packed) s.compute_at(panels, "sum.col_outer");
}

void schedule_matmul_cpu(Schedule& s) {
  const Tile tile = register_tile(s, "row", "col", 3);
  const StageLoops panels = s.buffer("b");
  block_panels(s, panels, tile.cols, {"k"});
  vectorize_side(s, panels, tile.cols);
  schedule_slices(s, tile, "a", panels);
  s.compute_at(panels, "sum.k_outer");
  move_inside(s, panels, {"col_outer", "col_inner_outer", "col_inner_inner"});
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

HALYARD_CPU_SCHEDULE(linear, schedule_linear_cpu);
HALYARD_GPU_SCHEDULE(linear, schedule_linear_gpu);
HALYARD_CPU_SCHEDULE(matmul, schedule_matmul_cpu);
HALYARD_GPU_SCHEDULE(matmul, schedule_matmul_gpu);

}  // namespace halyard
