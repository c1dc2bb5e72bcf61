// schedule_matmul_gpu() for many rows, on the tensor cores.
#include "base/text.h"
#include "dsl/internal/ir/factors.h"
#include "schedules/gpu_recipes.h"
#include "schedules/internal/product.h"
#include "schedules/recipes.h"
#include "schedules/tensor_cores.h"

namespace halyard::internal {
namespace {

// A thread block has two warps by two.
constexpr int kWarpsOnSide = 2, kTileThreads = 128;
// Thread blocks go through so many tiles of rows together, whose operands stay in L2.
constexpr int kTilesInGroup = 8;
// With fewer, too many multiprocessors would be idle.
constexpr int kLeastLargeTiles = 96;

struct Tiling {
  Size rows, cols, depth, buffers;
};

// The terms in 16 bytes. Encoded weights are multiplied in 16 bits, also by an operand of f32.
Size vector_of(const Schedule& s, const Product& p) {
  return is_quantized(s, p.shape) && s.lanes().value() == 4 && nest_of(s).definition->allows_int8
             ? Size(8)
             : s.lanes();
}

// An operand as it is computed, with a stage's value in place of a read of it.
Expr source_of(const Nest& nest, const Read& read) {
  const int s = index_of(nest.stages, read.name);
  const bool computed =
      nest.definition->readable(read.name) < 0 && nest.stages[s].kind == Stage::Kind::pure;
  return computed ? substitute_loops(nest.stages[s].axes_at(read.index), nest.stages[s].value())
                  : make_read(Halide::Float(32), read);
}

// It is stored along the loop whose elements are adjacent in the input, if that is a plain index.
SharedOperand in_shared(Schedule& s, const Product::Operand& operand, const Size& side,
                        const Size& depth) {
  const Stage stage = stage_of(s, operand.stage);
  const TileSide across{operand.side, side}, along{operand.depth.back(), depth};
  const Expr fastest =
      stage.encoding ? loop_variable(along.loop) : fastest_index(nest_of(s), stage);
  if (fastest.defined() && as_loop(fastest) == across.loop) return {operand.stage, along, across};
  // Blocks are padded with the last row, so that a copy needs no test of its own.
  const Name rows = s.split(operand.stage[across.loop], side)[1];
  s.block(operand.stage);
  return {operand.stage,
          {rows.own_name(), side},
          along,
          !fastest.defined() || !ir::expr_uses_var(fastest, along.loop)};
}

// Returns the loops over tiles.
std::vector<Name> tile_output(Schedule& s, const Product& p, const Tiling& tiling) {
  std::vector<Name> tiles;
  for (const Name& loop : p.output.loops()) {
    const std::string name = loop.own_name();
    if (name != p.output_rows && name != p.output_cols) tiles.push_back(loop);
  }
  move_inside(s, p.output, {p.output_rows, p.output_cols});
  std::ranges::copy(
      s.tile(p.output[p.output_rows], p.output[p.output_cols], tiling.rows, tiling.cols),
      std::back_inserter(tiles));
  tiles.erase(tiles.end() - 2, tiles.end());
  return tiles;
}

void schedule_tiles(Schedule& s, Product p, const Tiling& tiling, const std::vector<Name>& tiles) {
  const std::vector<Name> loops = p.output.loops();
  const auto [groups, group] = s.split(tiles.end()[-2], kTilesInGroup);
  const auto [down, across, rows, cols] =
      s.tile(loops.end()[-2], loops.back(), tiling.rows / kWarpsOnSide, tiling.cols / kWarpsOnSide);
  s.reorder(tiles.back(), group);
  gpu_blocks_through(s, group);
  s.gpu_threads(down);
  s.gpu_threads(across);
  // A lane's adjacent elements are adjacent in the output, and fill a sector with its neighbours'.
  const Stage output = stage_of(s, p.output);
  const bool narrow =
      output.tensor >= 0 && bytes_of(nest_of(s).definition->operands[output.tensor].dtype) <= 2;
  const int width = narrow ? 8 : 2;
  p.stores_along_cols ? s.gpu_fragments(rows, cols, width) : s.gpu_fragments(cols, rows, width);

  const SharedOperand left = in_shared(s, p.stage_left(), tiling.rows, tiling.depth),
                      right = in_shared(s, p.stage_right(), tiling.cols, tiling.depth);
  s.compute_at(p.sum, across);
  const auto [slices, terms] = s.split(p.sum[p.shape.depth.back()], tiling.depth);
  std::vector<Name> steps;
  for (auto loop = p.shape.depth.begin(); loop + 1 != p.shape.depth.end(); ++loop)
    steps.push_back(p.sum[*loop]);
  steps.push_back(slices);
  move_inside(s, steps);
  const Name slice = steps.size() > 1 ? s.fuse(steps) : slices;
  for (const SharedOperand& operand : {left, right})
    gpu_stage_operand(s, operand, slice, kTileThreads, tiling.buffers);
  if (!p.stores_along_cols) std::swap(p.shape.rows, p.shape.cols);
  gpu_tensorize(s, p.sum, p.shape.rows, p.shape.cols, terms.own_name());
}

}  // namespace

bool suits_tensor_cores(const Schedule& s, const Product& p) {
  const Nest& nest = nest_of(s);
  const Stage& sum = stage_of(s, p.sum);
  const auto type_of = [&](const Read& read) -> std::optional<DType> {
    const int t = nest.definition->readable(read.name);
    // The tiles have zeros only past the operands' own ends.
    for (const Axis& reduction : sum.reductions) {
      const auto at = std::ranges::find(read.index, reduction.name, as_loop) - read.index.begin();
      if (!same_value(reduction.extent, t >= 0 ? nest.definition->operands[t].extents[at]
                                               : nest.stage(read.name).axes[at].extent))
        return {};
    }
    if (t < 0 && nest.stage(read.name).encoding) return narrowest_type(nest, nest.stage(read.name));
    const bool is_own = t >= 0 || nest.consumers(nest.stage(read.name)).size() == 1;
    return operand_type(
        nest,
        exact_type(nest, is_own ? source_of(nest, read) : make_read(sum.type, read)).value_or(f32));
  };
  const std::optional<DType> type = type_of(p.shape.left);
  return type && type == type_of(p.shape.right) && !is_integer(*type) &&
         (*type != f32 || s.lanes().value() == 4) && s.microkernel(*type) &&
         sum.type == Halide::Float(32) && p.repeating.empty();
}

bool takes_deep_tiles(const Schedule& s, const Product& p) {
  const auto is_product = [&](const Stage& stage) {
    return as_product(nest_of(s), stage).has_value();
  };
  return !is_quantized(s, p.shape) && p.shape.depth.size() == 1 &&
         std::ranges::count_if(nest_of(s).stages, is_product) == 1;
}

// Decoding takes registers, and is done once for all the rows of a tile. So those tiles are narrow.
void schedule_large_tiles(Schedule& s, const Product& p) {
  const bool decodes = is_quantized(s, p.shape);
  const Tiling tiling{
      s.knob("mma_rows", {128, 64}), s.knob("mma_cols", {decodes ? 64 : 128, 64, 128}),
      s.knob("mma_vectors", {takes_deep_tiles(s, p) ? 8 : 4, 4, 8}) * vector_of(s, p),
      s.knob("mma_buffers", {3, 4, 2})};
  s.assume("aligned");
  const std::vector<Name> tiles = tile_output(s, p, tiling);
  s.at_least(tiles, s.knob("mma_least_tiles", {kLeastLargeTiles, 1, 48, 192}));
  schedule_tiles(s, p, tiling, tiles);
}

void schedule_large_tiles_in_48_kb(Schedule& s, const Product& p) {
  const Tiling tiling{128, 128, 4 * s.lanes(), 3};
  s.assume("aligned");
  const std::vector<Name> tiles = tile_output(s, p, tiling);
  s.at_least(tiles, kLeastLargeTiles);
  schedule_tiles(s, p, tiling, tiles);
}

void schedule_medium_tiles(Schedule& s, const Product& p) {
  const Tiling tiling{64, 128, 8 * s.lanes(), 3};
  s.assume("aligned");
  s.at_least({p.output[p.output_rows]}, 2 * tiling.rows + 1);
  s.at_least({p.output[p.output_cols]}, tiling.cols);
  schedule_tiles(s, p, tiling, tile_output(s, p, tiling));
}

void schedule_small_tiles(Schedule& s, const Product& p) {
  const Tiling tiling{64, 64, (is_quantized(s, p.shape) ? 4 : 8) * vector_of(s, p), 3};
  schedule_tiles(s, p, tiling, tile_output(s, p, tiling));
}

void schedule_shallow_tiles(Schedule& s, const Product& p) {
  const Tiling tiling{64, 64, 2 * s.lanes(), 3};
  schedule_tiles(s, p, tiling, tile_output(s, p, tiling));
}

}  // namespace halyard::internal
