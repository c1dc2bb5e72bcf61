// Where the caller's last axis is the A of [..., A, I], its stride is usually 1. This adds a copy
// of the kernel for that case.
#include "dsl/internal/cpu/passes.h"

namespace halyard::internal {
namespace {

using ir::Stmt;

class AssumeUnitStrides : public ir::IRMutator {
 public:
  explicit AssumeUnitStrides(const std::set<std::string>& strides) : strides_(strides) {}

  Expr assumed = ir::const_true();

 private:
  using IRMutator::visit;

  Stmt visit(const ir::LetStmt* op) override {
    if (!strides_.contains(op->name)) return IRMutator::visit(op);
    assumed = assumed && op->value == 1;
    return ir::LetStmt::make(op->name, 1, mutate(op->body));
  }

  const std::set<std::string>& strides_;
};

bool has_variable_step(const Stmt& s) {
  struct Find : ir::IRGraphVisitor {
    using IRGraphVisitor::visit;
    void visit(const ir::Ramp* op) override { found |= !ir::is_const(op->stride); }
    bool found = false;
  } find;
  s.accept(&find);
  return find.found;
}

}  // namespace

ir::Stmt assume_unit_strides(const ir::Stmt& s, const PassInput& kernel) {
  const Definition& definition = *kernel.nest.definition;
  std::set<std::string> strides;
  const auto note = [&](int t, const std::string& buffer) {
    const runtime::TensorSpec& spec = definition.spec(t);
    if (spec.keeps_last != 0 && spec.axes.count == 2) strides.insert(buffer + ".stride.1");
  };
  for (int t = 0; t < std::ssize(definition.operands); ++t) note(t, kernel.buffers.input(t).name());
  for (const auto& [store, buffer] : kernel.outputs) note(store.tensor, buffer);
  if (strides.empty() || !has_variable_step(s)) return s;
  AssumeUnitStrides assume(strides);
  const Stmt dense = ir::simplify(assume.mutate(s));
  return ir::IfThenElse::make(assume.assumed, dense, s);
}

}  // namespace halyard::internal
