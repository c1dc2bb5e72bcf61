// What we do to a kernel's statement once Halide has lowered it. Each pass has a file in passes/,
// which says why it is needed, and passes.cpp lists them in order.
#pragma once

#include "base/text.h"
#include "dsl/internal/cpu/funcs.h"
#include "dsl/internal/cpu/marks.h"

namespace halyard::internal {

// What a pass may know of the kernel.
struct PassInput {
  struct Output {
    const Stage& store;
    std::string buffer;
  };

  const Nest& nest;
  const Buffers& buffers;
  const LoopEnds& ends;
  std::vector<Output> outputs;
};

using Pass = ir::Stmt(const ir::Stmt& s, const PassInput& kernel);

Pass add_plan, alias_buffers, assume_unit_strides, branch_on_broadcasts, call_intrinsics,
    call_quantized, compensate_sums, guard_loads, guard_sliding_loops, loop_in_tasks,
    lower_multiply_adds, lower_prefetches, mask_clamped_loads, reveal_loop_ends, shorten_tails,
    shuffle_halves, sink_into_branches, skip_needless_repairs, specialize_interior,
    specialize_ranges, specialize_sizes, stream_stores, transpose_accesses, unswitch_loops,
    work_in_pairs;

Pass run_passes;

}  // namespace halyard::internal
