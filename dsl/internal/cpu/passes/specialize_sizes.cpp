// Adds a copy of the kernel for each size, or range of sizes, that the schedule specializes.
#include "dsl/internal/cpu/passes.h"

namespace halyard::internal {
namespace {

// Unrolls each innermost loop of a store that is known to be short. A loop of so few
// iterations spends much of its time on its branch.
class UnrollShortStores : public ir::IRMutator {
  using IRMutator::visit;

  ir::Stmt visit(const ir::For* op) override {
    constexpr int kMostIterations = 4;
    const int position = ++loops_;
    ir::Stmt body = mutate(op->body);
    const bool unrolls = loops_ == position && op->for_type == ir::ForType::Serial &&
                         op->name.starts_with("out_") &&
                         as_constant(op->extent).value_or(INT32_MAX) <= kMostIterations;
    return ir::For::make(op->name, op->min, op->extent,
                         unrolls ? ir::ForType::Unrolled : op->for_type, op->partition_policy,
                         op->device_api, std::move(body));
  }

  int loops_ = 0;
};

}  // namespace

ir::Stmt specialize_sizes(const ir::Stmt& s, const PassInput& kernel) {
  ir::Stmt result = s;
  for (const Specialization& special : kernel.nest.specializations) {
    if (special.up_to) continue;
    const Expr symbol = kernel.buffers.bind_symbols(make_symbol(special.symbol));
    const ir::Stmt copy = ir::simplify(ir::substitute(as_loop(symbol), special.value, s));
    result = ir::IfThenElse::make(symbol == special.value,
                                  ir::simplify(ir::unroll_loops(UnrollShortStores().mutate(copy))),
                                  result);
  }
  return result;
}

ir::Stmt specialize_ranges(const ir::Stmt& s, const PassInput& kernel) {
  ir::Stmt result = s;
  for (const Specialization& special : kernel.nest.specializations) {
    if (!special.up_to) continue;
    const Expr symbol = kernel.buffers.bind_symbols(make_symbol(special.symbol));
    const ir::Stmt copy = ir::substitute(as_loop(symbol), clamp(symbol, 1, special.value), s);
    result = ir::IfThenElse::make(1 <= symbol && symbol <= special.value, ir::simplify(copy), result);
  }
  return result;
}

}  // namespace halyard::internal
