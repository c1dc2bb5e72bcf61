#include "schedules/gpu_recipes.h"
#include "schedules/gpu_tiles.h"
#include "schedules/internal/product.h"
#include "schedules/matmul.h"
#include "schedules/recipes.h"

namespace halyard {
namespace {

// A warp takes one row of the weights, for a few rows of the left operand.
void schedule_warps(Schedule& s, const internal::Product& p, const Size& rows) {
  if (!p.is_input(p.shape.right) &&
      internal::stage_of(s, p.shape.right.name).kind == internal::Stage::Kind::pure)
    s.compute_inline(p.shape.right.name);
  move_inside(s, p.output, {p.output_rows, p.output_cols});
  const auto [across, down, warp, row] =
      s.tile(p.output[p.output_cols], p.output[p.output_rows], 4, rows);
  gpu_blocks_through(s, down);
  s.gpu_threads(warp);
  s.unroll(row);
  s.compute_at(p.sum, warp);
  const Name vectors = s.vectorize(p.sum[p.shape.depth[0]], s.lanes()),
             element = p.sum.loops().back();
  const auto [turn, lane] = s.split(vectors, 32);
  s.gpu_lanes(lane);
  move_inside(s, {lane, turn, p.sum[p.shape.rows], element});
  s.unroll(p.sum[p.shape.rows], rows);
}

// Each thread has a few sums, and multiplies in f32.
void schedule_threads(Schedule& s, internal::Product p) {
  const auto in_shared = [&](const internal::Product::Operand& operand,
                             const internal::Read& read) {
    const bool along_depth = internal::as_loop(read.index.back()) == p.shape.depth.back();
    return GpuOperand{operand.stage, operand.side,
                      along_depth ? operand.depth.back() : operand.side};
  };
  const GpuOperand left = in_shared(p.stage_left(), p.shape.left),
                   right = in_shared(p.stage_right(), p.shape.right);
  // Adjacent threads store adjacent elements.
  GpuProduct product{p.output,
                     p.sum,
                     {p.output_rows, p.output_cols},
                     {p.shape.rows, p.shape.cols},
                     p.shape.depth.back(),
                     {left, right}};
  if (!p.stores_along_cols) {
    std::swap(product.output_sides[0], product.output_sides[1]);
    std::swap(product.sum_sides[0], product.sum_sides[1]);
    product.operands = {right, left};
    product.operands[1].along = left.side;
  }
  move_inside(s, p.output, {product.output_sides[0], product.output_sides[1]});
  schedule_product_gpu(s, product);
}

}  // namespace

void schedule_matmul_gpu(Schedule& s, const Name& output, const Name& sum, bool shallow) {
  const internal::Product p(s, output, sum);
  const bool one_row = internal::is_path(s, "one_row");
  // Shared memory has no room for all the matrices that the data might choose.
  const bool chosen = std::ranges::any_of(
      p.shape.right.index, [](const Expr& e) { return !internal::reads_in(e).empty(); });
  const bool by_rows = p.shape.depth.size() == 1 && p.shape.right_along_depth &&
                       (one_row || chosen || internal::is_path(s, "few_rows"));

  std::vector<std::function<void()>> alternatives;
  if (!shallow && !chosen && !by_rows && internal::suits_tensor_cores(s, p)) {
    for (const auto tiles : {internal::schedule_large_tiles, internal::schedule_medium_tiles,
                             internal::schedule_small_tiles})
      alternatives.emplace_back([&, tiles] { tiles(s, p); });
  }
  alternatives.emplace_back(
      [&] { by_rows ? schedule_warps(s, p, one_row ? 1 : 4) : schedule_threads(s, p); });
  s.choose(alternatives);
}

}  // namespace halyard
