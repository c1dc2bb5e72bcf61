// The last axis of an input that broadcasts has a stride of 0 or 1, since the runtime stages any
// other. Halide would gather its vectors, and this branches between a dense load and a scalar one.
#include "dsl/internal/cpu/passes.h"

namespace halyard::internal {
namespace {

class BranchOnBroadcasts : public ir::IRMutator {
 public:
  explicit BranchOnBroadcasts(const std::map<std::string, Expr>& strides) : strides_(strides) {}

 private:
  using IRMutator::visit;

  ir::Stmt visit(const ir::LetStmt* op) override {
    const ir::ScopedBinding<Expr> binding(lets_, op->name, op->value);
    return IRMutator::visit(op);
  }

  // The name of the stride that an expression is, under any casts and lets.
  std::string stride_in(const Expr& e) const {
    if (const auto* cast = e.as<ir::Cast>()) return stride_in(cast->value);
    const auto* variable = e.as<ir::Variable>();
    if (variable == nullptr) return "";
    const Expr* value = lets_.find(variable->name);
    return strides_.contains(variable->name) || value == nullptr ? variable->name
                                                                 : stride_in(*value);
  }

  Expr visit(const ir::Load* op) override {
    const auto* ramp = op->index.as<ir::Ramp>();
    if (ramp == nullptr || ramp->base.type().is_vector()) return IRMutator::visit(op);
    const auto stride = strides_.find(stride_in(ramp->stride));
    if (stride == strides_.end()) return IRMutator::visit(op);
    const auto load = [&](const Expr& index, const Expr& mask) {
      return ir::Load::make(op->type.with_lanes(index.type().lanes()), op->name, index, op->image,
                            op->param, mask, {});
    };
    const Expr base = mutate(ramp->base);
    const Expr dense =
        load(ir::Ramp::make(base, ir::make_one(base.type()), ramp->lanes), mutate(op->predicate));
    const Expr one = ir::Broadcast::make(load(base, ir::const_true()), ramp->lanes);
    return ir::Call::make(op->type, ir::Call::if_then_else, {stride->second != 0, dense, one},
                          ir::Call::PureIntrinsic);
  }

  const std::map<std::string, Expr>& strides_;
  ir::Scope<Expr> lets_;
};

}  // namespace

ir::Stmt branch_on_broadcasts(const ir::Stmt& s, const PassInput& kernel) {
  const runtime::Signature& signature = kernel.nest.definition->interface.signature;
  std::map<std::string, Expr> strides;
  for (int t = 0; t < signature.tensors.count; ++t) {
    const Expr stride = kernel.buffers.stride(t, 0);
    if (may_repeat(signature, signature.tensors[t])) strides[as_loop(stride)] = stride;
  }
  return strides.empty() ? s : BranchOnBroadcasts(strides).mutate(s);
}

}  // namespace halyard::internal
