#include "dsl/internal/gpu/entry.h"

#include "base/text.h"
#include "dsl/internal/codegen/ieee.h"
#include "dsl/internal/ir/sizes.h"

namespace halyard::internal::gpu {
namespace {

using ir::Stmt;

class EachExpression : public ir::IRMutator {
 public:
  explicit EachExpression(std::function<Expr(const Expr&)> f) : f_(std::move(f)) {}
  using IRMutator::mutate;
  Expr mutate(const Expr& e) override { return e.defined() ? f_(e) : e; }

 private:
  std::function<Expr(const Expr&)> f_;
};

class HoistScalars : public ir::IRGraphMutator {
 public:
  explicit HoistScalars(Entry& entry) : entry_(entry) {}

  using IRGraphMutator::mutate;
  Expr mutate(const Expr& e) override {
    // A product of two widened 32-bit numbers is one instruction.
    const auto* widened = e.as<ir::Cast>();
    const bool widens = widened != nullptr && !e.type().is_float() &&
                        !widened->value.type().is_float() && widened->value.type().bits() == 32;
    // The guards of unrolled copies differ by constants, and arguments are few.
    const auto* sum = e.as<ir::Add>();
    const bool offset = sum != nullptr && e.type().is_int() && ir::is_const(sum->b);
    const bool fits = e.type().is_scalar() && (e.type().bits() >= 32 || e.type().is_bool());
    if (widens || offset || !fits || !is_uniform(e) || has_node(e, is_device_call) ||
        loops_in(e).size() + symbols_in(e).size() == 0)
      return IRGraphMutator::mutate(e);
    if (e.type().is_bool()) return argument(select(e, 1, 0)) != 0;
    return argument(e);
  }

 private:
  Expr argument(const Expr& value) {
    const auto [known, fresh] = names_.emplace(value, fmt::format("argument{}", names_.size()));
    if (fresh) entry_.scalars.emplace_back(known->second, value);
    return ir::Variable::make(value.type(), known->second);
  }

  Entry& entry_;
  std::map<Expr, std::string, ir::IRGraphDeepCompare> names_;
};

}  // namespace

Stmt map_expressions(const Stmt& s, const std::function<Expr(const Expr&)>& f) {
  return EachExpression(f).mutate(s);
}

void hoist_scalars(Entry& entry) {
  HoistScalars hoist(entry);
  entry.body =
      map_expressions(entry.body, [&](const Expr& e) { return hoist.mutate(expand_sizes(e)); });
}

}  // namespace halyard::internal::gpu
