// schedule_matmul_gpu() for a few rows. Each weight is used once, so it goes from memory straight
// to registers. The threads of a block share the depth, so that a small matrix too fills the card.
#include "dsl/internal/ir/encoded.h"
#include "dsl/internal/ir/factors.h"
#include "schedules/gpu_recipes.h"
#include "schedules/internal/product.h"
#include "schedules/recipes.h"
#include "schedules/tensor_cores.h"

namespace halyard::internal {
namespace {

constexpr int kWarpsOnDepth = 8;

bool can_inline(const Schedule& s, const Read& operand) {
  const Nest& nest = nest_of(s);
  const int i = index_of(nest.stages, operand.name);
  return nest.definition->readable(operand.name) < 0 && i >= 0 &&
         nest.stages[i].kind == Stage::Kind::pure && !nest.stages[i].storage.packed &&
         is_unscheduled(nest, nest.stages[i]);
}

PackedCodes codes_of(const Schedule& s, const Product& p) {
  return layout_of(*stage_of(s, p.shape.right.name).encoding).value_or(EncodingLayout{}).codes;
}

// Returns the innermost loop over thread blocks.
Name share_output(Schedule& s, const Product& p, int rows, int cols) {
  move_inside(s, p.output, {p.output_rows, p.output_cols});
  const auto [across, down, col, row] =
      s.tile(p.output[p.output_cols], p.output[p.output_rows], cols, rows);
  gpu_blocks_through(s, down);
  s.reorder(row, col);
  s.unroll(s.gpu_threads(row, std::min(rows, 32 * kWarpsOnDepth / cols)));
  s.gpu_threads(col);
  return down;
}

// Each part of the depth takes its turn at so many terms, and leaves its sums in shared memory.
// Returns the stage that has those.
StageLoops share_depth(Schedule& s, const Product& p, const Name& parts, const Name& block) {
  const StageLoops partial = s.rfactor(parts);
  s.compute_at(p.sum, p.output.loops().back());
  s.unroll(parts);
  s.compute_at(partial, block);
  s.store_in(partial, Memory::shared);
  return partial;
}

}  // namespace

void inline_left(Schedule& s, const Product& p) {
  if (can_inline(s, p.shape.left)) s.compute_inline(p.shape.left.name);
}

// The weights are the instruction's 16 rows, and the few rows its 8 columns.
void schedule_few_rows_on_tensor_cores(Schedule& s, Product p, bool one_row) {
  const bool quantized = is_quantized(s, p.shape);
  // Weights take many more registers if they are loaded one at a time, or looked up in a table.
  const bool is_heavy =
      quantized ? !is_packed(s) || !codes_of(s, p).table.empty() : !p.shape.right_along_depth;
  const int least = quantized ? codes_of(s, p).group : 32;
  const int usual = is_heavy ? (one_row ? 2 : 1) * least : one_row && quantized ? 256 : 128;
  const Size terms = s.knob("warp_terms", {usual, 64, 128, 256});
  const Name block = share_output(s, p, one_row ? 8 : 16, 16);
  if (p.type_of(p.shape.left) == f32) {
    const Name left = p.stage_left().stage;
    s.keep_narrow(left);
    s.compute_inline(left);
  }
  inline_left(s, p);
  if (!quantized && can_inline(s, p.shape.right)) {
    s.keep_narrow(p.shape.right.name);
    s.compute_inline(p.shape.right.name);
  }

  const std::vector<Name> of_group = quantized ? s.factor_scales(p.sum) : std::vector<Name>{};
  const int group =
      quantized ? as_constant(stage_of(s, of_group[0]).reductions[0].extent).value_or(1) : 1;
  const auto [pieces, inner] =
      s.split(p.sum[quantized ? "group" : p.shape.depth[0]], terms / group);
  const auto [turns, warps] = s.split(pieces, kWarpsOnDepth);
  const StageLoops partial = share_depth(s, p, warps, block);
  if (!one_row) s.swizzle(partial, 16);
  move_inside(s, {partial.like(warps), partial.like(turns)});
  s.gpu_threads(partial.like(warps));
  if (!quantized) return gpu_tensorize(s, partial, p.shape.cols, p.shape.rows, inner.own_name());

  move_inside(s, {partial.like(inner)});
  s.unroll(partial.like(inner));
  s.gpu_fragments(partial[p.shape.cols], partial[p.shape.rows]);
  for (const Name& stage : of_group) {
    s.compute_at(stage, partial.like(inner));
    gpu_tensorize(s, stage, p.shape.cols, p.shape.rows, p.shape.depth[0]);
  }
}

// Adjacent threads take the words of a panel as repack() has laid them out.
void schedule_few_rows_repacked(Schedule& s, const Product& p, int rows) {
  const int group = codes_of(s, p).group;
  s.compute_inline(p.shape.right.name);
  const Name block = share_output(s, p, rows, 8);
  const auto [quarters, terms] = s.split(p.sum[p.shape.depth[0]], group / 4);
  const auto [groups, lanes] = s.split(quarters, 4);
  const auto [pieces, inner] = s.split(groups, rows == 1 ? 4 : 2);
  const auto [turns, warps] = s.split(pieces, kWarpsOnDepth);
  s.reorder(warps, turns);
  const StageLoops partial = share_depth(s, p, warps, block);
  move_inside(s, partial,
              {warps.own_name(), p.shape.cols, lanes.own_name(), turns.own_name(), inner.own_name(),
               p.shape.rows, terms.own_name()});
  s.gpu_threads(partial.like(warps));
  s.gpu_threads(partial[p.shape.cols], 8);
  s.gpu_threads(partial.like(lanes));
  s.unroll(partial.like(inner));
  s.unroll(partial[p.shape.rows], rows);
  s.vectorize(partial.like(terms));
}

// A team of threads takes one row of the weights.
void schedule_few_rows_in_threads(Schedule& s, const Product& p, int rows) {
  if (can_inline(s, p.shape.right)) s.compute_inline(p.shape.right.name);
  move_inside(s, p.output, {p.output_rows, p.output_cols});
  const auto [across, down, team, row] =
      s.tile(p.output[p.output_cols], p.output[p.output_rows], 4, rows);
  gpu_blocks_through(s, down);
  s.gpu_threads(team);
  s.unroll(row);
  s.compute_at(p.sum, team);
  const Name vectors = s.vectorize(p.sum[p.shape.depth[0]], s.lanes()),
             element = p.sum.loops().back();
  const auto [turns, lane] = s.split(vectors, 32);
  const auto [turn, ahead] = s.split(turns, rows == 1 ? 4 : 2);
  s.gpu_lanes(lane);
  move_inside(s, {lane, turn, ahead, p.sum[p.shape.rows], element});
  s.unroll(ahead);
  s.unroll(p.sum[p.shape.rows], rows);
}

}  // namespace halyard::internal
