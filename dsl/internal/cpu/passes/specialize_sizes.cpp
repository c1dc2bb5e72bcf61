// Adds a copy of the kernel for each size that the schedule specializes.
#include "dsl/internal/cpu/passes.h"

namespace halyard::internal {

ir::Stmt specialize_sizes(const ir::Stmt& s, const PassInput& kernel) {
  ir::Stmt result = s;
  for (const Specialization& special : kernel.nest.specializations) {
    const Expr symbol = kernel.buffers.bind_symbols(make_symbol(special.symbol));
    result = ir::IfThenElse::make(symbol == special.value,
                                  ir::simplify(ir::substitute(as_loop(symbol), special.value, s)),
                                  result);
  }
  return result;
}

}  // namespace halyard::internal
