// Halide names whatever is used twice, and computes it before any branch that it is in. This puts
// such a value back into the branch, which LLVM does only at times.
#include <ranges>

#include "dsl/internal/cpu/passes.h"

namespace halyard::internal {
namespace {

using ir::Stmt;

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

}  // namespace

ir::Stmt sink_into_branches(const ir::Stmt& s, const PassInput&) {
  return SinkIntoBranches().mutate(s);
}

}  // namespace halyard::internal
