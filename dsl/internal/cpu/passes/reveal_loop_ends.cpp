// Puts back the loop ends that LoopEnds has hidden from Halide.
#include "dsl/internal/cpu/passes.h"

namespace halyard::internal {

ir::Stmt reveal_loop_ends(const ir::Stmt& s, const PassInput& kernel) {
  return kernel.ends.reveal(s, [&](const Expr& e) { return kernel.buffers.bind_symbols(e); });
}

}  // namespace halyard::internal
