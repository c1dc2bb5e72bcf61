// Takes the 16-bit halves of 32-bit lanes with one AVX-512 shuffle each, where LLVM would use five
// instructions.
#include "dsl/internal/cpu/passes.h"

namespace halyard::internal {
namespace {

class ShuffleHalves : public ir::IRMutator {
  using IRMutator::visit;

  // Halide has often given the shift a name by now.
  Expr visit(const ir::Let* op) override {
    const ir::ScopedBinding<Expr> binding(lets_, op->name, op->value);
    return IRMutator::visit(op);
  }

  ir::Stmt visit(const ir::LetStmt* op) override {
    // A value that loads may not be the same where its name is used.
    const ir::Call* shift = as_shift(op->value);
    const bool plain = shift != nullptr && shift->args[0].as<ir::Variable>() != nullptr;
    const ir::ScopedBinding<Expr> binding(lets_, op->name, plain ? op->value : Expr());
    return IRMutator::visit(op);
  }

  Expr visit(const ir::Cast* op) override {
    const int lanes = op->type.lanes();
    if (lanes == 1 || op->type.is_float() || op->type.bits() != 16 ||
        op->value.type() != Halide::UInt(32, lanes)) {
      return IRMutator::visit(op);
    }
    const Expr* named = lets_.find(as_loop(op->value));
    const ir::Call* shift = as_shift(named != nullptr ? *named : op->value);
    const Expr whole = mutate(shift != nullptr ? shift->args[0] : op->value);
    return ir::Shuffle::make_slice(Halide::reinterpret(op->type.with_lanes(2 * lanes), whole),
                                   shift != nullptr ? 1 : 0, 2, lanes);
  }

  static const ir::Call* as_shift(const Expr& e) {
    const ir::Call* call = ir::Call::as_intrinsic(e, {ir::Call::shift_right});
    return call != nullptr && ir::is_const(call->args[1], 16) ? call : nullptr;
  }

  ir::Scope<Expr> lets_;
};

}  // namespace

ir::Stmt shuffle_halves(const ir::Stmt& s, const PassInput& kernel) {
  return kernel.nest.target.has(Isa::avx512) ? ShuffleHalves().mutate(s) : s;
}

}  // namespace halyard::internal
