#include "dsl/internal/passes.h"

namespace halyard::internal {
namespace {

using ir::Stmt;

bool is_branch(const Expr& e) {
  return ir::Call::as_intrinsic(e, {ir::Call::if_then_else}) != nullptr;
}

bool has_node(const Expr& e, bool (*test)(const Expr&)) {
  bool found = false;
  for_each_node(e, [&](const Expr& node) { found = found || test(node); });
  return found;
}

bool has_effect(const Expr& e) {
  const auto* call = e.as<ir::Call>();
  return call != nullptr && !call->is_pure();
}

// Counts the uses of a let, and puts it around the innermost side of a branch that has `all`.
class Sink : public ir::IRMutator {
 public:
  Sink(const ir::LetStmt* let, int all) : let_(let), all_(all) {}

  int uses = 0;
  bool sunk = false;

 private:
  using IRMutator::visit;

  Expr visit(const ir::Variable* op) override {
    if (op->name == let_->name) ++uses;
    return op;
  }

  Expr visit(const ir::Call* op) override {
    if (!is_branch(op)) return IRMutator::visit(op);
    Index args;
    for (const Expr& arg : op->args) {
      const int before = uses;
      args.push_back(mutate(arg));
      if (sunk || args.size() == 1 || uses - before != all_) continue;
      args.back() = ir::Let::make(let_->name, let_->value, args.back());
      sunk = true;
    }
    return ir::Call::make(op->type, op->name, args, op->call_type);
  }

  const ir::LetStmt* let_;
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

  Stmt visit(const ir::LetStmt* op) override {
    const Stmt body = mutate(op->body);
    if (is_store_of_branch(body) && !has_node(op->value, has_effect)) {
      Sink count(op, -1);
      count.mutate(body);
      Sink sink(op, count.uses);
      if (Stmt result = sink.mutate(body); sink.sunk) return result;
    }
    return ir::LetStmt::make(op->name, op->value, body);
  }
};

}  // namespace

Stmt sink_into_branches(const Stmt& s) { return SinkIntoBranches().mutate(s); }

}  // namespace halyard::internal
