#include "schedules/tiles.h"

#include "schedules/recipes.h"

namespace halyard {

Tile register_tile(const Schedule& s, const std::string& rows, const std::string& cols,
                   const Size& vectors) {
  // Two units with a latency of four need eight sums in flight. Three quarters of the registers
  // give them twelve or more, and leave enough for the operands.
  return {{rows, s.registers() * 3 / 4 / vectors}, {cols, vectors * s.lanes()}};
}

void block_tiles(Schedule& s, const Name& stage, const std::vector<TileSide>& sides) {
  std::vector<std::string> inner;
  for (const TileSide& side : sides) {
    s.split(s.get_loops()[stage][side.loop], side.size);
    inner.push_back(side.loop + "_inner");
  }
  move_inside(s, stage, inner);
  s.block(stage);
}

void block_panels(Schedule& s, const Name& stage, const TileSide& side,
                  const std::vector<std::string>& depth) {
  move_inside(s, stage, depth);
  block_tiles(s, stage, {side});
}

void transpose_panels(Schedule& s, const Name& stage, const TileSide& side,
                      const std::vector<std::string>& depth) {
  block_panels(s, stage, side, depth);
  const StageLoops own = s.get_loops()[stage];
  s.reorder(s.vectorize(own[side.loop + "_inner"], s.lanes()), own[depth.back()]);
}

void vectorize_side(Schedule& s, const Name& stage, const TileSide& side) {
  s.unroll(s.vectorize(s.get_loops()[stage][side.loop + "_inner"], s.lanes()));
}

void accumulate_tile(Schedule& s, const Name& sum, const Tile& tile,
                     const std::vector<std::string>& depth) {
  std::vector<std::string> order = depth;
  order.insert(order.end(), {tile.rows.loop + "_inner", tile.cols.loop + "_inner"});
  move_inside(s, sum, order);
  s.unroll(s.get_loops()[sum][tile.rows.loop + "_inner"]);
  vectorize_side(s, sum, tile.cols);
}

void unroll_depth(Schedule& s, const Name& loop, int steps) {
  const Size count = s.knob("unroll", {steps, 1, 2, 4});
  if (count.value() > 1) s.unroll(loop, count);
}

Tile matrix_tile(const Schedule& s, const std::string& rows, const std::string& cols) {
  return {{rows, s.matrix_rows()}, {cols, s.microkernel(bf16).value_or(Microkernel{}).cols}};
}

void block_pairs(Schedule& s, const Name& stage, const TileSide& side, const std::string& depth) {
  s.keep_narrow(stage);
  move_inside(s, stage, {depth});
  block_tiles(s, stage, {side, {depth, s.microkernel(bf16).value_or(Microkernel{}).interleave}});
  const StageLoops own = s.get_loops()[stage];
  s.unroll(own[depth + "_inner"]);
  s.vectorize(own[side.loop + "_inner"]);
}

void accumulate_on_unit(Schedule& s, const Name& sum, const Tile& tile, const std::string& depth) {
  move_inside(s, sum, {tile.rows.loop + "_inner", tile.cols.loop + "_inner", depth});
  s.tensorize(s.get_loops()[sum][tile.rows.loop + "_inner"]);
}

void accumulate_dots(Schedule& s, const Name& sum, const Tile& tile, const std::string& depth) {
  const std::string rows = tile.rows.loop + "_inner", cols = tile.cols.loop + "_inner";
  move_inside(s, sum, {rows, cols, depth});
  const StageLoops own = s.get_loops()[sum];
  const std::vector<Name> loops = own.loops();
  s.vectorize(own[depth], s.lanes());
  const StageLoops lanes = s.get_loops()[sum.text() + "_lanes"];
  s.compute_at(lanes, loops[loops.size() - 4]);
  move_inside(s, lanes, {rows, cols, depth + "_inner"});
  for (const StageLoops& stage : {own, lanes}) {
    s.unroll(stage[cols]);
    s.unroll(stage[rows]);
  }
}

}  // namespace halyard
