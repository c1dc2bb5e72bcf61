// How a stage lies in memory, apart from what it means. Two more things belong to that, and are
// kept in the stage's definition so that every directive sees them: a narrow type is a rounding of
// its value (Stage::stored_type), and a blocked or interleaved layout is its list of axes (the
// directive block).
#pragma once

#include <optional>

#include "dsl/storage.h"

namespace halyard::internal {

struct StageStorage {
  std::optional<Memory> space;  // on a GPU, if the schedule says
  bool packed = false;          // in the caller's memory, ahead of time
  bool slides = false;          // keeps its values from one iteration of its loop to the next
  bool streams = false;         // an output that is written around the cache
  int swizzle = 0;              // in shared memory: how many adjacent bytes move together
  int buffers = 1;              // in shared memory: how many iterations have a copy of their own
};

}  // namespace halyard::internal
