// What is known of the conditions of branch(), where the code for one side is being built.
#pragma once

#include "dsl/internal/ir/definition.h"

namespace halyard::internal::gpu {

class Facts {
 public:
  void learn(const Expr& condition, bool holds);
  // Takes each stage in fragments to the first side of its branch(), as far as the parameters and
  // the absence of optional inputs can. Returns the condition for that, if it has learnt anything.
  Expr learn_usual(const Definition& definition, const std::vector<const Stage*>& stages);
  // Without the branches that are decided, and with the others' conditions cut to what is not.
  Expr apply(const Expr& e) const;

 private:
  using Terms = std::set<Expr, ir::IRGraphDeepCompare>;
  Terms true_;
  std::vector<Terms> false_;  // of each, not all are true
};

}  // namespace halyard::internal::gpu
