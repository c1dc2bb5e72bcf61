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
    const Expr whole = high_half_of(op->value);
    const bool plain = whole.defined() && !has_load(whole);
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
    const Expr whole = high_half_of(named != nullptr ? *named : op->value);
    return ir::Shuffle::make_slice(Halide::reinterpret(op->type.with_lanes(2 * lanes),
                                                       mutate(whole.defined() ? whole : op->value)),
                                   whole.defined() ? 1 : 0, 2, lanes);
  }

  // What is shifted right by 16, if anything. The simplifier writes that as a division.
  static Expr high_half_of(const Expr& e) {
    if (const auto* op = e.as<ir::Div>()) return ir::is_const(op->b, 1 << 16) ? op->a : Expr();
    const ir::Call* call = ir::Call::as_intrinsic(e, {ir::Call::shift_right});
    return call != nullptr && ir::is_const(call->args[1], 16) ? call->args[0] : Expr();
  }

  ir::Scope<Expr> lets_;
};

}  // namespace

ir::Stmt shuffle_halves(const ir::Stmt& s, const PassInput& kernel) {
  return kernel.nest.target.has(Isa::avx512) ? ShuffleHalves().mutate(s) : s;
}

}  // namespace halyard::internal
