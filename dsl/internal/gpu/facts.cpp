#include "dsl/internal/gpu/facts.h"

namespace halyard::internal::gpu {

void Facts::learn(const Expr& condition, bool holds) {
  const Expr plain = without_hints(condition);
  for (const Expr& term : holds ? terms_of(plain) : Index{plain}) known_[term] = holds;
}

Expr Facts::apply(const Expr& e) const {
  if (known_.empty()) return e;
  return rewrite(e, [&](const Expr& node) {
    if (!is_branch(node)) return node;
    const Index& sides = node.as<ir::Call>()->args;
    Expr open;
    for (const Expr& term : terms_of(without_hints(sides[0]))) {
      const auto fact = known_.find(term);
      if (fact == known_.end()) open = conjunction(open, term);
      if (fact != known_.end() && !fact->second) return sides[2];
    }
    if (!open.defined()) return sides[1];
    return known_.contains(open) ? sides[2] : either(open, sides[1], sides[2]);
  });
}

}  // namespace halyard::internal::gpu
