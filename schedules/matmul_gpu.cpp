#include "schedules/gpu_recipes.h"
#include "schedules/gpu_tiles.h"
#include "schedules/internal/product.h"
#include "schedules/matmul.h"
#include "schedules/recipes.h"

namespace halyard {
namespace {

// Returns whether the weights are quantized, and packed ahead of time.
bool repack_weights(Schedule& s, const internal::Product& p) {
  if (!internal::is_packed(s) || !internal::has_constant_codes(s, p.shape)) return false;
  for (const Name& name : s.repack(p.shape.right.name)) {
    std::vector<Name> loops = s.get_loops()[name].loops();
    if (internal::stage_of(s, name).reduces()) loops.pop_back();
    s.gpu_tile(s.fuse(loops), 128);
    s.prepack(name);
  }
  return true;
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
  gpu_prepack_constants(s);
  const internal::Product p(s, output, sum);
  const bool one_row = internal::is_path(s, "one_row");
  // Shared memory has no room for all the matrices that the data might choose.
  const bool chosen = std::ranges::any_of(
      p.shape.right.index, [](const Expr& e) { return !internal::reads_in(e).empty(); });
  const bool by_rows = p.shape.depth.size() == 1 && p.shape.right_along_depth &&
                       (one_row || chosen || internal::is_path(s, "few_rows"));
  const bool on_tensor_cores = suits_tensor_cores(s, p);
  const bool repacked = repack_weights(s, p);
  const int rows = one_row ? 1 : 4;

  std::vector<std::function<void()>> alternatives;
  if (on_tensor_cores && by_rows) {
    alternatives.emplace_back([&] { schedule_few_rows_on_tensor_cores(s, p, one_row); });
  } else if (on_tensor_cores && !chosen && shallow) {
    alternatives.emplace_back([&] { schedule_shallow_tiles(s, p); });
  } else if (on_tensor_cores && !chosen) {
    // No path sets a few rows apart where the weights lie across the depth, as in `matmul`.
    if (!p.shape.right_along_depth && p.shape.depth.size() == 1 && p.is_input(p.shape.left) &&
        p.is_input(p.shape.right) && p.type_of(p.shape.left) != f32) {
      alternatives.emplace_back([&] {
        s.bound(p.output[p.output_rows], 16);
        s.at_least({p.sum[p.shape.depth[0]]}, 256);
        schedule_few_rows_on_tensor_cores(s, p, false);
      });
    }
    // An epilogue that goes across its rows an element at a time needs registers of its own.
    if (p.stores_along_cols) alternatives.emplace_back([&] { schedule_large_tiles(s, p); });
    if (p.stores_along_cols && takes_deep_tiles(s, p))
      alternatives.emplace_back([&] { schedule_large_tiles_in_48_kb(s, p); });
    if (!is_quantized(s, p.shape)) alternatives.emplace_back([&] { schedule_medium_tiles(s, p); });
    alternatives.emplace_back([&] { schedule_small_tiles(s, p); });
  }
  alternatives.emplace_back([&] {
    if (!by_rows) return schedule_threads(s, p);
    // A copy is not worth a launch, and every alternative must leave the same stages.
    if (on_tensor_cores || (!p.is_input(p.shape.left) &&
                            internal::as_read(internal::stage_of(s, p.shape.left.name).value())))
      inline_left(s, p);
    repacked ? schedule_few_rows_repacked(s, p, rows) : schedule_few_rows_in_threads(s, p, rows);
  });
  s.choose(alternatives);
}

}  // namespace halyard
