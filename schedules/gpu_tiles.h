// The tiled product on GPUs. A thread block brings a slice of each operand into shared memory, and
// each of its threads adds that to a few sums in registers.
#pragma once

#include "schedules/tiles.h"

namespace halyard {

// How a loop is shared: so many threads, each with so many adjacent iterations.
struct GpuSide {
  std::string loop;
  int threads;
  Size each;
};

// Splits two loops of a stage so, and puts the threads' loops and then their own innermost. Returns
// the inner of the loops over threads.
Name gpu_share_tile(Schedule& s, const Name& stage, const GpuSide& rows, const GpuSide& cols);

// Shares all the elements of a stage among a thread block's threads, with `last` the fastest to
// vary.
void gpu_share_all(Schedule& s, const Name& stage, const std::string& last, int threads);

// For a sum that each thread computes a tile of: takes its loop `depth` in slices, and computes the
// operands for each slice in shared memory. Each is stored with its side of the tile innermost.
struct GpuOperand {
  Name stage;
  std::string side, along;  // `along` is the loop whose elements are adjacent in the input
};
void gpu_accumulate_tile(Schedule& s, const Name& sum, const GpuSide& rows, const GpuSide& cols,
                         const TileSide& depth, const std::vector<GpuOperand>& operands);

// The names that an output and a sum have for the two sides of a tile, which are the output's last
// two loops.
struct GpuProduct {
  Name output, sum;
  std::array<std::string, 2> output_sides, sum_sides;
  std::string depth;
  std::vector<GpuOperand> operands;
};
void schedule_product_gpu(Schedule& s, const GpuProduct& product);

// Gives a thread block to each iteration of the loops that gpu_share_tile() has left outside a
// tile.
void gpu_blocks_of_tiles(Schedule& s, const Name& stage);

// The whole schedule of an output whose two last loops are the sides of such a sum, over `k`.
void schedule_product_gpu(Schedule& s, const Name& output, const Name& sum, const GpuOperand& a,
                          const GpuOperand& b);

}  // namespace halyard
