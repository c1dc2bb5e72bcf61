// Takes a branch out of a short loop in which its condition does not change. LLVM leaves a
// condition that loads inside a loop that stores, and does not copy a large loop.
#include <ranges>

#include "dsl/internal/cpu/passes.h"

namespace halyard::internal {
namespace {

using ir::Stmt;

class Unswitch : public ir::IRMutator {
  using IRMutator::visit;

  Stmt visit(const ir::For* op) override {
    if (op->for_type != ir::ForType::Serial || !ir::is_positive_const(op->extent))
      return IRMutator::visit(op);
    std::vector<const ir::LetStmt*> lets;
    Stmt body = op->body;
    for (; body.as<ir::LetStmt>() != nullptr; body = lets.back()->body)
      lets.push_back(body.as<ir::LetStmt>());
    const auto* store = body.as<ir::Store>();
    if (store == nullptr || !is_branch(store->value)) return IRMutator::visit(op);
    const Index& args = store->value.as<ir::Call>()->args;
    const auto* same_in_all_lanes = args[0].as<ir::Broadcast>();
    if (same_in_all_lanes == nullptr || args.size() != 3) return op;

    Expr condition = same_in_all_lanes->value;
    for (const ir::LetStmt* let : std::views::reverse(lets))
      condition = ir::substitute(let->name, let->value, condition);
    const auto changes = [&](const Expr& e) {
      const auto* load = e.as<ir::Load>();
      return has_effect(e) || as_loop(e) == op->name ||
             (load != nullptr && load->name == store->name);
    };
    if (!has_load(condition) || has_node(condition, changes)) return op;
    const auto storing = [&](const Expr& value) {
      Stmt s = ir::Store::make(store->name, value, store->index, store->param, store->predicate,
                               store->alignment);
      for (const ir::LetStmt* let : std::views::reverse(lets))
        s = ir::LetStmt::make(let->name, let->value, s);
      return ir::For::make(op->name, op->min, op->extent, op->for_type, op->partition_policy,
                           op->device_api, s);
    };
    return ir::IfThenElse::make(condition, storing(args[1]), storing(args[2]));
  }
};

}  // namespace

ir::Stmt unswitch_loops(const ir::Stmt& s, const PassInput&) { return Unswitch().mutate(s); }

}  // namespace halyard::internal
