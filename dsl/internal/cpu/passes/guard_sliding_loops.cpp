// Halide starts a sliding loop early, to fill its window, even if the loop is empty. This runs each
// such loop only if its stage has work to do.
#include "dsl/internal/cpu/passes.h"

namespace halyard::internal {
namespace {

using ir::Stmt;

class GuardSlidingLoops : public ir::IRMutator {
 public:
  explicit GuardSlidingLoops(const std::map<std::string, Expr>& conditions)
      : conditions_(conditions) {}

 private:
  using IRMutator::visit;

  Stmt visit(const ir::For* op) override {
    Stmt loop = IRMutator::visit(op);
    const auto condition = conditions_.find(op->name.substr(0, op->name.find_first_of(".$")));
    if (condition == conditions_.end() || op->name.find(".$n") == std::string::npos) return loop;
    return ir::IfThenElse::make(condition->second, loop);
  }

  const std::map<std::string, Expr>& conditions_;
};

}  // namespace

ir::Stmt guard_sliding_loops(const ir::Stmt& s, const PassInput& kernel) {
  std::map<std::string, Expr> conditions;
  for (const Stage& stage : kernel.nest.stages) {
    if (!stage.storage.slides || !stage.at) continue;
    const Stage& host = kernel.nest.stage(stage.at->stage);
    conditions[func_name(host)] = kernel.buffers.bind_symbols(host.iterations() > 0);
  }
  return GuardSlidingLoops(conditions).mutate(s);
}

}  // namespace halyard::internal
