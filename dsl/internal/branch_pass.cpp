#include <ranges>

#include "dsl/internal/passes.h"

namespace halyard::internal {
namespace {

using ir::Stmt;

bool is_branch(const Expr& e) {
  return ir::Call::as_intrinsic(e, {ir::Call::if_then_else}) != nullptr;
}

bool has_effect(const Expr& e) {
  const auto* call = e.as<ir::Call>();
  return call != nullptr && !call->is_pure();
}

// Counts the uses of a let, and puts it around the innermost side of a branch that has `all`.
class Sink : public ir::IRMutator {
 public:
  Sink(std::string name, Expr value, int all)
      : name_(std::move(name)), value_(std::move(value)), all_(all) {}

  int uses = 0;
  bool sunk = false;

 private:
  using IRMutator::visit;

  Expr visit(const ir::Variable* op) override {
    if (op->name == name_) ++uses;
    return op;
  }

  Expr visit(const ir::Call* op) override {
    if (!is_branch(op)) return IRMutator::visit(op);
    Index args;
    for (const Expr& arg : op->args) {
      const int before = uses;
      args.push_back(mutate(arg));
      if (sunk || args.size() == 1 || uses - before != all_) continue;
      args.back() = ir::Let::make(name_, value_, args.back());
      sunk = true;
    }
    return ir::Call::make(op->type, op->name, args, op->call_type);
  }

  std::string name_;
  Expr value_;
  int all_;
};

class SinkIntoBranches : public ir::IRMutator {
  using IRMutator::visit;

  // A value moves only past other lets: neither into a loop, nor past a store.
  static bool is_store_of_branch(Stmt s) {
    Index values;
    for (; s.as<ir::LetStmt>() != nullptr; s = s.as<ir::LetStmt>()->body)
      values.push_back(s.as<ir::LetStmt>()->value);
    if (s.as<ir::Store>() == nullptr) return false;
    values.push_back(s.as<ir::Store>()->value);
    return std::ranges::any_of(values, [](const Expr& e) { return has_node(e, is_branch); });
  }

  template <class Let, class Body>
  static Body sunk(const Let* op, const Expr& value, const Body& body) {
    if (!has_node(value, has_effect)) {
      Sink count(op->name, value, -1);
      count.mutate(body);
      Sink sink(op->name, value, count.uses);
      if (Body result = sink.mutate(body); sink.sunk) return result;
    }
    return Let::make(op->name, value, body);
  }

  Stmt visit(const ir::LetStmt* op) override {
    const Expr value = mutate(op->value);
    const Stmt body = mutate(op->body);
    return is_store_of_branch(body) ? sunk(op, value, body)
                                    : ir::LetStmt::make(op->name, value, body);
  }

  Expr visit(const ir::Let* op) override { return sunk(op, op->value, mutate(op->body)); }
};

// LLVM leaves a condition that loads inside a loop that stores, and does not copy a large loop.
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

Stmt sink_into_branches(const Stmt& s) { return Unswitch().mutate(SinkIntoBranches().mutate(s)); }

}  // namespace halyard::internal
