// Loads from an optional or empty input only if it is there.
#include "dsl/internal/cpu/passes.h"

namespace halyard::internal {
namespace {

using ir::Stmt;

class GuardLoads : public ir::IRMutator {
 public:
  explicit GuardLoads(const std::map<std::string, OptionalBuffer>& buffers) : buffers_(buffers) {}

 private:
  using IRMutator::visit;

  Expr visit(const ir::Load* op) override {
    Expr load = IRMutator::visit(op);
    const auto buffer = buffers_.find(op->name);
    if (buffer == buffers_.end()) return load;
    const auto& [present, absent] = buffer->second;
    const Expr otherwise =
        op->type.is_vector() ? ir::Broadcast::make(absent, op->type.lanes()) : absent;
    return ir::Call::make(op->type, ir::Call::if_then_else, {present, load, otherwise},
                          ir::Call::PureIntrinsic);
  }

  ir::Stmt visit(const ir::IfThenElse* op) override {
    const auto is_tested = [&](const auto& input) {
      return ir::equal(input.second.present, op->condition);
    };
    if (!op->else_case.defined() || std::ranges::none_of(buffers_, is_tested))
      return IRMutator::visit(op);
    return ir::IfThenElse::make(
        op->condition, ir::substitute(op->condition, ir::const_true(), mutate(op->then_case)),
        ir::substitute(op->condition, ir::const_false(), mutate(op->else_case)));
  }

  const std::map<std::string, OptionalBuffer>& buffers_;
};

}  // namespace

ir::Stmt guard_loads(const ir::Stmt& s, const PassInput& kernel) {
  const auto inputs = kernel.buffers.guarded_inputs(kernel.nest.stages);
  return GuardLoads(inputs).mutate(s);
}

}  // namespace halyard::internal
