// How a stage lies in memory, apart from what it means. See docs/schedules.md.
#pragma once

#include <optional>
#include <vector>

#include "dsl/names.h"

namespace halyard {

// Where a stage inside a GPU's thread block keeps its values. Fragments are the registers of a
// warp, as the tensor cores use them.
enum class Memory : uint8_t { registers, shared, fragments };

// Along which loop a tile lies, and how far.
struct TileSide {
  std::string loop;
  Size size;
};

struct Storage {
  // The encoding: that of the input which the stage copies, rather than f32.
  bool narrow = false;
  // The index map: these loops come last, in this order. Then each of `blocks` is split, and the
  // inner parts come last of all. So {.order = {"k"}, .blocks = {{"col", 32}, {"k", 2}}} is
  // [col / 32][k / 2][col % 32][k % 2].
  std::vector<std::string> order = {};
  std::vector<TileSide> blocks = {};
  // If not 0, each row of a stage in shared memory permutes its groups of so many bytes.
  int swizzle = 0;
  // The memory space: a GPU's, or the weights that the caller packs ahead of time.
  std::optional<Memory> space = {};
  bool packed = false;
  // How many copies of a stage in shared memory the iterations of its loop take turns with. The
  // operands of tensor cores fill theirs ahead of time.
  int buffers = 1;
};

}  // namespace halyard
