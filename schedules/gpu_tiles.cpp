#include "schedules/gpu_tiles.h"

#include "schedules/recipes.h"

namespace halyard {

Name gpu_share_tile(Schedule& s, const Name& stage, const GpuSide& rows, const GpuSide& cols) {
  const StageLoops own = s.get_loops()[stage];
  for (const GpuSide& side : {rows, cols}) {
    const auto [threads, each] = s.split(own[side.loop], side.each);
    s.gpu_threads(threads, side.threads);
    s.unroll(each);
  }
  move_inside(s, stage,
              {rows.loop + "_outer_inner", cols.loop + "_outer_inner", rows.loop + "_inner",
               cols.loop + "_inner"});
  return own[cols.loop + "_outer_inner"];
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
  s.unroll(own[cols.loop], cols.each);
  for (const GpuOperand& operand : operands) {
    // Adjacent threads then read adjacent banks.
    move_inside(s, operand.stage, {operand.side});
    s.block(operand.stage);
    s.compute_at(operand.stage, slice);
    gpu_share_all(s, operand.stage, operand.along, rows.threads * cols.threads);
  }
}

void schedule_product_gpu(Schedule& s, const Name& output, const Name& sum, const GpuOperand& a,
                          const GpuOperand& b) {
  const GpuSide rows{a.side, 16, s.knob("thread_rows", {4, 2, 8})},
      cols{b.side, 16, s.knob("thread_cols", {4, 2, 8})};
  s.compute_at(sum, gpu_share_tile(s, output, rows, cols));
  const std::vector<Name> loops = s.get_loops()[output].loops();
  for (size_t i = 0; i + 4 < loops.size(); ++i) s.gpu_blocks(loops[i]);
  gpu_accumulate_tile(s, sum, rows, cols, {"k", s.knob("slice", {16, 8, 32})}, {a, b});
}

}  // namespace halyard
