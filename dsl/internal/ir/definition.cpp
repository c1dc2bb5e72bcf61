#include "dsl/internal/ir/definition.h"

#include "base/text.h"

namespace halyard::internal {

Expr refusal(const std::vector<Precondition>& preconditions) {
  Expr text(std::string{});
  for (const Precondition& p : preconditions) text = select(p.condition, text, Expr(p.refusal));
  return text;
}

int Definition::readable(const std::string& name) const {
  const int t = index_of(operands, name);
  return t >= 0 && spec(t).role != runtime::Role::output ? t : -1;
}

int Definition::aliased_input(int t) const {
  return spec(t).role == runtime::Role::inout ? t : spec(t).like;
}

Expr Definition::symbol(runtime::Id id) const {
  const runtime::Symbol& symbol = interface.signature.symbols[id];
  return make_symbol(interface.signature.text(symbol.name),
                     symbol.is_real != 0 ? Halide::Float(64) : Halide::Int(32));
}

}  // namespace halyard::internal
