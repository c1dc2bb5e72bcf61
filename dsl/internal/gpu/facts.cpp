#include "dsl/internal/gpu/facts.h"

#include "dsl/internal/ir/sizes.h"

namespace halyard::internal::gpu {

void Facts::learn(const Expr& condition, bool holds) {
  const Index terms = terms_of(without_hints(condition));
  if (!holds) return void(false_.emplace_back(terms.begin(), terms.end()));
  for (const Expr& term : terms) {
    true_.insert(term);
    if (const auto* opposite = term.as<ir::Not>()) learn(opposite->a, false);
  }
}

Expr Facts::learn_usual(const Definition& definition, const std::vector<const Stage*>& stages) {
  Expr required;
  for (const Stage* stage : stages) {
    if (!stage->fragments || !is_branch(stage->value())) continue;
    for (const Expr& term : terms_of(without_hints(stage->value().as<ir::Call>()->args[0]))) {
      Expr absent;
      const Expr rest = rewrite(term, [&](const Expr& node) {
        const int t = definition.readable(as_read(node).value_or(Read{}).name);
        if (t < 0 || definition.spec(t).present == runtime::kNone) return node;
        absent = conjunction(absent, definition.symbol(definition.spec(t).present) == 0);
        return cast(node.type(), Expr(definition.operands[t].absent));
      });
      if (!is_uniform(rest)) continue;
      required = conjunction(required, conjunction(absent, ir::strictify_float(rest)));
      learn(term, true);
    }
  }
  return required;
}

Expr Facts::apply(const Expr& e) const {
  if (true_.empty() && false_.empty()) return e;
  return rewrite(e, [&](const Expr& node) {
    if (!is_branch(node)) return node;
    const Index& sides = node.as<ir::Call>()->args;
    Terms all = true_;
    Expr open;
    for (const Expr& term : terms_of(without_hints(sides[0]))) {
      if (all.insert(term).second) open = conjunction(open, term);
    }
    const auto follows = [&](const Terms& terms) {
      return std::ranges::includes(all, terms, all.key_comp());
    };
    return std::ranges::any_of(false_, follows) ? sides[2]
           : open.defined()                     ? either(open, sides[1], sides[2])
                                                : sides[1];
  });
}

}  // namespace halyard::internal::gpu
