#include "dsl/internal/passes.h"

namespace halyard::internal {
namespace {

const std::string kOpaque = "halyard_opaque";

class LowerMultiplyAdds : public ir::IRMutator {
 public:
  explicit LowerMultiplyAdds(bool fused) : fused_(fused) {}

 private:
  using IRMutator::visit;

  Expr visit(const ir::Call* op) override {
    Expr e = IRMutator::visit(op);
    if (op->name == kOpaque) return fused_ ? hidden(without_opaque(e)) : without_opaque(e);
    const ir::Call* call = as_multiply_add(e);
    if (call == nullptr) return e;
    const Index& a = call->args;
    if (fused_) return ir::Add::make(ir::Mul::make(a[0], a[1]), a[2]);
    const auto strict = [&](ir::Call::IntrinsicOp operation, const Expr& x, const Expr& y) {
      return ir::Call::make(e.type(), operation, {x, y}, ir::Call::PureIntrinsic);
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

ir::Stmt lower_multiply_adds(const ir::Stmt& s, bool fused) {
  return LowerMultiplyAdds(fused).mutate(s);
}

}  // namespace halyard::internal
