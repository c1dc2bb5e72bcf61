#include "schedules/gpu_tiles.h"

#include <bit>

#include "schedules/recipes.h"

namespace halyard {
namespace {

bool is_power_of_two(const Size& size) { return std::has_single_bit<unsigned>(size.value()); }

// Whether a thread's own iterations along the inner side can be one access.
bool is_one_vector(const GpuSide& side) {
  return side.each.value() > 1 && is_power_of_two(side.each);
}

// Shared memory has 32 banks, and a warp stores 8 terms of 4 rows at a time. The swizzle puts those
// in different banks, and keeps together the 4 that a thread will load.
void transpose_to_shared(Schedule& s, const GpuOperand& operand, int threads) {
  const StageLoops own = s.get_loops()[operand.stage];
  s.swizzle(own, 16);
  const auto [down, across, rows, terms] = s.tile(own[operand.side], own[operand.along], 4, 8);
  move_inside(s, {down, across, rows, terms});
  s.gpu_threads(s.fuse(own.loops()), threads);
}

}  // namespace

Name gpu_share_tile(Schedule& s, const Name& stage, const GpuSide& rows, const GpuSide& cols) {
  const StageLoops own = s.get_loops()[stage];
  std::vector<Name> threads, iterations;
  for (const GpuSide& side : {rows, cols}) {
    const auto [shares, each] = s.split(own[side.loop], side.each);
    threads.push_back(s.split(shares, side.threads)[1]);
    iterations.push_back(each);
    s.gpu_threads(threads.back());
  }
  move_inside(s, {threads[0], threads[1], iterations[0], iterations[1]});
  s.unroll(iterations[0]);
  is_one_vector(cols) ? s.vectorize(iterations[1]) : s.unroll(iterations[1]);
  return threads[1];
}

void gpu_blocks_of_tiles(Schedule& s, const Name& stage) {
  const std::vector<Name> loops = s.get_loops()[stage].loops();
  for (size_t i = 0; i + 4 < loops.size(); ++i) s.gpu_blocks(loops[i]);
}

void gpu_share_all(Schedule& s, const Name& stage, const std::string& last, int threads) {
  move_inside(s, stage, {last});
  s.gpu_threads(s.fuse(s.get_loops()[stage].loops()), threads);
}

void gpu_accumulate_tile(Schedule& s, const Name& sum, const GpuSide& rows, const GpuSide& cols,
                         const TileSide& depth, const std::vector<GpuOperand>& operands) {
  const StageLoops own = s.get_loops()[sum];
  const auto [slice, step] = s.split(own[depth.loop], depth.size);
  move_inside(s, sum, {rows.loop, cols.loop});
  s.unroll(step, 4);
  s.unroll(own[rows.loop], rows.each);
  is_one_vector(cols) ? s.vectorize(own[cols.loop], cols.each)
                      : s.unroll(own[cols.loop], cols.each);
  for (const GpuOperand& operand : operands) {
    // Adjacent threads then read adjacent banks.
    s.store(operand.stage, {.order = {operand.side}});
    s.compute_at(operand.stage, slice);
    const GpuSide& side = &operand == operands.data() && operands.size() > 1 ? rows : cols;
    const Size width = side.each * side.threads;
    const int threads = rows.threads * cols.threads;
    if (operand.along != operand.side && width.value() >= 32 && is_power_of_two(width)) {
      transpose_to_shared(s, operand, threads);
    } else {
      gpu_share_all(s, operand.stage, operand.along, threads);
    }
  }
}

void schedule_product_gpu(Schedule& s, const GpuProduct& p) {
  const Size rows = s.knob("thread_rows", {4, 2, 8}), cols = s.knob("thread_cols", {4, 2, 8});
  s.compute_at(p.sum, gpu_share_tile(s, p.output, {p.output_sides[0], 16, rows},
                                     {p.output_sides[1], 16, cols}));
  gpu_blocks_of_tiles(s, p.output);
  gpu_accumulate_tile(s, p.sum, {p.sum_sides[0], 16, rows}, {p.sum_sides[1], 16, cols},
                      {p.depth, s.knob("slice", {16, 8, 32})}, p.operands);
}

void schedule_product_gpu(Schedule& s, const Name& output, const Name& sum, const GpuOperand& a,
                          const GpuOperand& b) {
  schedule_product_gpu(s, {output, sum, {a.side, b.side}, {a.side, b.side}, "k", {a, b}});
}

}  // namespace halyard
