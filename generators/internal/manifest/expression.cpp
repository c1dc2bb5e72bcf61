#include "generators/internal/manifest/expression.h"

#include "base/text.h"

namespace halyard::internal {

Value Expression::evaluate(const Scope& scope) const {
  const auto operand = [&](size_t i) { return operands[i].evaluate(scope); };
  const auto all_operands = [&] {
    std::vector<Value> values;
    for (size_t i = 0; i < operands.size(); ++i) values.push_back(operand(i));
    return values;
  };
  switch (kind) {
    case Kind::constant: return value;
    case Kind::name: {
      if (const auto it = scope.find(words[0]); it != scope.end()) return it->second;
      std::vector<std::string> known;
      for (const auto& entry : scope) known.push_back(entry.first);
      throw Error(unknown("name", words[0], known));
    }
    case Kind::ellipsis: fail("... has no value");
    case Kind::sequence: return {value.kind(), all_operands()};
    case Kind::unary:
      if (words[0] == "not") return Value(!operand(0).truth());
      return arithmetic(words[0], Value(int64_t{0}), operand(0));
    case Kind::conditional: return operand(operand(1).truth() ? 0 : 2);
    case Kind::attribute: {
      const Value shape = operand(0).shape();
      return words[0] == "shape" ? shape : call_function("len", {shape});
    }
    case Kind::index: return item_at(operand(0), operand(1));
    case Kind::slice: return slice(operand(0), operand(1), operand(2), operand(3));
    case Kind::call: return call_function(words[0], all_operands());
    default: break;
  }
  Value left = operand(0);
  for (size_t i = 0; i < words.size(); ++i) {
    if (kind == Kind::logic && left.truth() == (words[i] == "or")) return left;
    const Value right = operand(i + 1);
    if (kind == Kind::comparison && !compare(words[i], left, right)) return Value(false);
    left = kind == Kind::arithmetic ? arithmetic(words[i], left, right) : right;
  }
  return kind == Kind::comparison ? Value(true) : left;
}

std::set<std::string> Expression::names() const {
  if (kind == Kind::name) return {words[0]};
  std::set<std::string> all;
  for (const Expression& operand : operands) all.merge(operand.names());
  return all;
}

}  // namespace halyard::internal
