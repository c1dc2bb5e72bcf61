#include "dsl/internal/cpu/passes.h"

namespace halyard::internal {

ir::Stmt run_passes(const ir::Stmt& s, const PassInput& kernel) {
  constexpr std::array kPasses = {
      reveal_loop_ends,
      stream_stores,
      call_intrinsics,
      call_quantized,
      transpose_accesses,
      alias_buffers,
      guard_sliding_loops,
      // These two copy the kernel, and the passes after them gain from what each copy knows.
      specialize_sizes,
      assume_unit_strides,
      compensate_sums,
      specialize_interior,
      shorten_tails,
      specialize_ranges,
      work_in_pairs,
      mask_clamped_loads,
      shuffle_halves,
      lower_prefetches,
      lower_multiply_adds,
      // From here on nothing may simplify, since Halide would lift a load out of its condition.
      branch_on_broadcasts,
      guard_loads,
      skip_needless_repairs,
      sink_into_branches,
      unswitch_loops,
      add_plan,
      loop_in_tasks,
  };
  ir::Stmt result = s;
  for (Pass* pass : kPasses) result = pass(result, kernel);
  return result;
}

}  // namespace halyard::internal
