// What is known of the conditions of branch(), where the code for one side is being built.
#pragma once

#include <map>

#include "dsl/internal/ir/expressions.h"

namespace halyard::internal::gpu {

class Facts {
 public:
  void learn(const Expr& condition, bool holds);
  // Without the branches that are decided, and with the others' conditions cut to what is not.
  Expr apply(const Expr& e) const;

 private:
  std::map<Expr, bool, ir::IRGraphDeepCompare> known_;
};

}  // namespace halyard::internal::gpu
