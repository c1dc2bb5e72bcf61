// Turns each prefetch mark into instructions. Halide's own prefetch works on whole regions, whose
// loops cost more than the work that they would hide.
#include "dsl/internal/cpu/passes.h"
#include "dsl/internal/cpu/passes/pointers.h"

namespace halyard::internal {
namespace {

using ir::Stmt;

constexpr std::string_view kPrefetchMark = "halyard_prefetch.";
constexpr int kCacheLine = 64;

class LowerPrefetches : public ir::IRMutator {
  using IRMutator::visit;

  // Halide has often given a name to the element that a mark holds.
  Expr visit(const ir::Let* op) override {
    const ir::ScopedBinding<Expr> binding(lets_, op->name, op->value);
    return IRMutator::visit(op);
  }

  Stmt visit(const ir::LetStmt* op) override {
    const ir::ScopedBinding<Expr> binding(lets_, op->name, op->value);
    return IRMutator::visit(op);
  }

  Expr visit(const ir::Call* op) override {
    if (!is_prefetch_mark(op)) return IRMutator::visit(op);
    const std::string buffer = op->name.substr(kPrefetchMark.size());
    if (!buffer.empty())
      return fetching(mutate(op->args[0]), buffer, op->args[2].type().element_of(), op->args[1], 0);
    const Expr* named = lets_.find(as_loop(op->args[1]));
    const auto* load = (named != nullptr ? *named : op->args[1]).as<ir::Load>();
    if (load == nullptr) return mutate(op->args[0]);
    return fetching(mutate(op->args[0]), load->name, load->type.element_of(), load->index,
                    as_constant(op->args[2]).value_or(0));
  }

  static Expr fetching(Expr result, const std::string& buffer, Halide::Type element,
                       const Expr& offset, int ahead) {
    const auto* ramp = offset.as<ir::Ramp>();
    const int stride =
        ramp != nullptr ? std::clamp(as_constant(ramp->stride).value_or(1), 1, 2) : 1;
    const Expr first = offset.type().is_scalar() ? offset
                       : ramp != nullptr         ? ramp->base
                                                 : ir::Shuffle::make_extract_element(offset, 0);

    for (int i = 0; i < offset.type().lanes() * stride; i += kCacheLine / element.bytes()) {
      const Expr fetch =
          ir::Call::make(element, ir::Call::prefetch,
                         {pointer_to(buffer), first + (ahead + i), 1, 1}, ir::Call::Intrinsic);
      result = ir::Call::make(result.type(), ir::Call::return_second, {fetch, result},
                              ir::Call::Intrinsic);
    }
    return result;
  }

  ir::Scope<Expr> lets_;
};

}  // namespace

Expr mark_prefetch(const Expr& value, const Halide::Parameter& buffer, const Expr& offset) {
  return ir::Call::make(value.type(), std::string(kPrefetchMark) + buffer.name(),
                        {value, offset, ir::make_zero(buffer.type())}, ir::Call::PureExtern);
}

Expr mark_prefetch(const Expr& value, const Expr& element, int ahead) {
  return ir::Call::make(value.type(), std::string(kPrefetchMark), {value, element, ahead},
                        ir::Call::PureExtern);
}

bool is_prefetch_mark(const ir::Call* call) { return call->name.starts_with(kPrefetchMark); }

ir::Stmt lower_prefetches(const ir::Stmt& s, const PassInput&) {
  return LowerPrefetches().mutate(s);
}

}  // namespace halyard::internal
