#include "schedules/tiles.h"

#include "schedules/recipes.h"

namespace halyard {
namespace {

// These functions are given a side of a tile, and not the loops that blocking it has made.
Name inner_part(const Schedule& s, const Name& stage, const TileSide& side) {
  return s.get_loops()[stage][side.loop + "_inner"];
}

Microkernel for_bf16(const Schedule& s) { return s.microkernel(bf16).value_or(Microkernel{}); }

}  // namespace

int tile_width(const Schedule& s) { return std::min(s.registers() * 3 / 4 / 4, 3); }

int even_tile_width(const Schedule& s) { return std::max(s.registers() / 8, 2); }

Tile register_tile(const Schedule& s, const std::string& rows, const std::string& cols,
                   const Size& vectors) {
  // Two units with a latency of four need eight sums in flight. Three quarters of the registers
  // give them twelve or more, and leave enough for the operands.
  return {{rows, s.registers() * 3 / 4 / vectors}, {cols, vectors * s.lanes()}};
}

std::vector<Split> block_tiles(Schedule& s, const Name& stage, const std::vector<TileSide>& sides) {
  if (sides.empty()) s.block(stage);
  return s.store(stage, {.blocks = sides});
}

Split block_panels(Schedule& s, const Name& stage, const TileSide& side,
                   const std::vector<std::string>& depth) {
  return s.store(stage, {.order = depth, .blocks = {side}})[0];
}

Split transpose_panels(Schedule& s, const Name& stage, const TileSide& side,
                       const std::vector<std::string>& depth) {
  Split panels = block_panels(s, stage, side, depth);
  s.reorder(s.vectorize(panels.inner, s.lanes()), s.get_loops()[stage][depth.back()]);
  return panels;
}

void vectorize_side(Schedule& s, const Name& stage, const TileSide& side) {
  s.unroll(s.vectorize(inner_part(s, stage, side), s.lanes()));
}

void accumulate_tile(Schedule& s, const Name& sum, const Tile& tile,
                     const std::vector<std::string>& depth) {
  std::vector<Name> order;
  for (const std::string& loop : depth) order.push_back(s.get_loops()[sum][loop]);
  const Name row = inner_part(s, sum, tile.rows);
  order.insert(order.end(), {row, inner_part(s, sum, tile.cols)});
  move_inside(s, order);
  s.unroll(row);
  vectorize_side(s, sum, tile.cols);
}

void unroll_depth(Schedule& s, const Name& loop, int steps) {
  const Size count = s.knob("unroll", {steps, 1, 2, 4});
  if (count.value() > 1) s.unroll(loop, count);
}

Tile matrix_tile(const Schedule& s, const std::string& rows, const std::string& cols) {
  return {{rows, for_bf16(s).rows}, {cols, for_bf16(s).cols}};
}

Split block_pairs(Schedule& s, const Name& stage, const TileSide& side, const std::string& depth) {
  const std::vector<Split> blocks = s.store(
      stage, {.narrow = true, .order = {depth}, .blocks = {side, {depth, for_bf16(s).interleave}}});
  s.unroll(blocks[1].inner);
  s.vectorize(blocks[0].inner);
  return blocks[0];
}

void accumulate_on_unit(Schedule& s, const Name& sum, const Tile& tile, const std::string& depth) {
  const Name row = inner_part(s, sum, tile.rows);
  move_inside(s, {row, inner_part(s, sum, tile.cols), s.get_loops()[sum][depth]});
  s.tensorize(row);
}

void accumulate_dots(Schedule& s, const Name& sum, const Tile& tile, const std::string& depth) {
  const StageLoops own = s.get_loops()[sum];
  const Name row = inner_part(s, sum, tile.rows), col = inner_part(s, sum, tile.cols);
  move_inside(s, {row, col, own[depth]});
  const Name around = own.loops().end()[-4];
  const StageLoops lanes = s.get_loops().owner(s.vectorize(own[depth], s.lanes()));
  s.compute_at(lanes, around);
  move_inside(s, {lanes.like(row), lanes.like(col), lanes.loops().back()});
  for (const StageLoops& stage : {own, lanes}) {
    s.unroll(stage.like(col));
    s.unroll(stage.like(row));
  }
}

}  // namespace halyard
