// The only way to a fused multiply-add is Halide's fast math, which also tells LLVM that the result
// is finite. So wherever such a result goes on to anything else, this hides it from LLVM.
#include "dsl/internal/cpu/passes.h"

namespace halyard::internal {
namespace {

const std::string kOpaque = "halyard_opaque";

class LowerMultiplyAdds : public ir::IRMutator {
 public:
  explicit LowerMultiplyAdds(bool fused) : fused_(fused) {}

 private:
  using IRMutator::visit;

  // Halide has no strict form of a conversion, so that is fast math too.
  Expr visit(const ir::Cast* op) override {
    const Expr value = mutate(op->value);
    if (!fused_ || !op->type.is_float() || !value.type().is_float())
      return ir::Cast::make(op->type, value);
    return hidden(
        ir::Cast::make(op->type, op->type.bits() < value.type().bits() ? hidden(value) : value));
  }

  // What goes straight into fast math need not be hidden from it.
  Expr operand(const Expr& e) {
    const auto* widened = e.as<ir::Cast>();
    if (widened != nullptr && e.type().bits() > widened->value.type().bits())
      return ir::Cast::make(e.type(), mutate(widened->value));
    return mutate(e);
  }

  Expr visit(const ir::Call* op) override {
    if (op->name == kOpaque) return fused_ ? hidden(mutate(op->args[0])) : mutate(op->args[0]);
    if (as_multiply_add(op) == nullptr) return IRMutator::visit(op);
    const Index a = {operand(op->args[0]), operand(op->args[1]), mutate(op->args[2])};
    if (fused_) return ir::Add::make(ir::Mul::make(a[0], a[1]), a[2]);
    const auto strict = [&](ir::Call::IntrinsicOp operation, const Expr& x, const Expr& y) {
      return ir::Call::make(op->type, operation, {x, y}, ir::Call::PureIntrinsic);
    };
    return strict(ir::Call::strict_add, strict(ir::Call::strict_mul, a[0], a[1]), a[2]);
  }

  static Expr hidden(const Expr& value) {
    const Halide::Type bits = value.type().with_code(Halide::Type::Int);
    return Halide::reinterpret(value.type(),
                               Halide::reinterpret(bits, value) ^ cast(bits, unknown_zero()));
  }

  bool fused_;
};

}  // namespace

Expr mark_opaque(const Expr& value) {
  return ir::Call::make(value.type(), kOpaque, {value}, ir::Call::PureExtern);
}

Expr without_opaque(const Expr& value) {
  const auto* call = value.as<ir::Call>();
  return call != nullptr && call->name == kOpaque ? call->args[0] : value;
}

bool fuses_multiply_adds(const Nest& nest) {
  bool found = false;
  for (const Stage& stage : nest.stages) {
    for (const Expr& e : stage.expressions())
      for_each_node(e, [&](const Expr& node) { found |= as_multiply_add(node) != nullptr; });
  }
  return found && nest.target.has_multiply_add();
}

ir::Stmt lower_multiply_adds(const ir::Stmt& s, const PassInput& kernel) {
  return LowerMultiplyAdds(fuses_multiply_adds(kernel.nest)).mutate(s);
}

}  // namespace halyard::internal
