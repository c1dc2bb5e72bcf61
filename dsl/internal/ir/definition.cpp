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
  return !is_ever_in_place ? -1 : spec(t).role == runtime::Role::inout ? t : spec(t).like;
}

Expr Definition::on_path(const Expr& e) const {
  Expr known = e;
  for (const Expr& term : terms_of(path_condition)) {
    const auto* op = term.as<ir::EQ>();
    if (op != nullptr && ir::is_const(op->b))
      known = rewrite(
          known, [&](const Expr& node) { return ir::graph_equal(node, op->a) ? op->b : node; });
  }
  return known;
}

Expr Definition::bounded_on_path(const Expr& size) const {
  for (const Expr& term : terms_of(path_condition)) {
    const auto* op = term.as<ir::LE>();
    if (op != nullptr && ir::is_const(op->b) && same_value(op->a, size)) return min(size, op->b);
  }
  return size;
}

Halide::Type Definition::value_type(int t) const {
  const DType dtype = operands[t].dtype;
  return is_integer(dtype) ? Halide::Int(dtype == i64 ? 64 : 32) : real;
}

Expr Definition::symbol(runtime::Id id) const {
  const runtime::Symbol& symbol = interface.signature.symbols[id];
  return make_symbol(interface.signature.text(symbol.name),
                     symbol.is_real != 0 ? Halide::Float(64) : Halide::Int(32));
}

}  // namespace halyard::internal
