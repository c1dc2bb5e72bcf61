// Products on the tensor cores of CUDA cards. A thread block brings a slice of each operand into
// shared memory, and each of its warps adds that to a tile of sums in fragments.
#pragma once

#include "schedules/tiles.h"

namespace halyard {

// A stage that tensor cores read from shared memory. A thread takes 16 bytes at a time `along` it.
struct SharedOperand {
  Name stage;
  TileSide across, along;
  // Whether those are far apart in the input. Adjacent threads then go across.
  bool gathers = false;
};
// Stores it narrow and swizzled, and has so many threads compute it at a loop.
void gpu_stage_operand(Schedule& s, const SharedOperand& operand, const Name& loop, int threads,
                       const Size& buffers = 1);

// Hands these three loops of a sum to the tensor cores. `cols` is empty if it has no products.
void gpu_tensorize(Schedule& s, const Name& sum, const std::string& rows, const std::string& cols,
                   const std::string& depth);

}  // namespace halyard
