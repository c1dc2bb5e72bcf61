#include "generators/internal/manifest/shapes.h"

#include "base/text.h"

namespace halyard::internal {
namespace {

// The branch that the parameters pick.
const Expression& chosen(const Expression* pattern, const Scope& scope) {
  while (pattern->kind == Expression::Kind::conditional)
    pattern = &pattern->operands[pattern->operands[1].evaluate(scope).truth() ? 0 : 2];
  return *pattern;
}

// The axes that `...` stands for, if the pattern has it and the shape has enough.
std::optional<Extents> rest_of(const Expression& pattern, const Extents& shape) {
  const auto& items = pattern.operands;
  const auto dots = std::ranges::find(items, Expression::Kind::ellipsis, &Expression::kind);
  if (pattern.kind != Expression::Kind::sequence || dots == items.end() ||
      shape.size() + 1 < items.size())
    return {};
  return Extents(shape.begin() + (dots - items.begin()), shape.end() - (items.end() - dots - 1));
}

}  // namespace

void ShapeScope::bind(const std::string& tensor, const Extents& shape, const Expression* pattern) {
  scope[tensor] = Value::of(Value::Kind::tensor, shape);
  if (pattern == nullptr) return;
  const Expression& list = chosen(pattern, scope);
  if (list.kind != Expression::Kind::sequence) return;
  if (std::ranges::count(list.operands, Expression::Kind::ellipsis, &Expression::kind) > 1)
    fail("a shape has at most one ...");
  const std::optional<Extents> rest = rest_of(list, shape);
  if (!rest && shape.size() != list.operands.size())
    fail("it has {} axes, and its shape is [{}]", list.operands.size(), fmt::join(shape, ", "));
  if (!first_rest_) first_rest_ = rest;
  for (size_t axis = 0; const Expression& item : list.operands) {
    if (item.kind == Expression::Kind::name) scope.try_emplace(item.words[0], shape[axis]);
    axis += item.kind == Expression::Kind::ellipsis ? rest->size() : 1;
  }
}

Extents ShapeScope::extents_of(const Expression& pattern,
                               const std::optional<Extents>& rest) const {
  Extents extents;
  const auto add = [&](const Value& value) {
    const double number = value.number();
    if (!(number >= 0 && number <= 0x1p53) ||
        number != static_cast<double>(static_cast<int64_t>(number)))
      fail("{} is not an extent", value.text());
    extents.push_back(static_cast<int64_t>(number));
  };
  if (pattern.kind != Expression::Kind::sequence) {
    const Value whole = pattern.evaluate(scope);
    std::ranges::for_each(whole.items(), add);
    return extents;
  }
  for (const Expression& item : pattern.operands) {
    if (item.kind == Expression::Kind::ellipsis && rest) {
      extents.insert(extents.end(), rest->begin(), rest->end());
    } else {
      add(item.evaluate(scope));
    }
  }
  return extents;
}

Extents ShapeScope::infer(const Expression& pattern) const {
  return extents_of(chosen(&pattern, scope), first_rest_);
}

void ShapeScope::verify(const Extents& shape, const Expression& pattern) const {
  const Expression& list = chosen(&pattern, scope);
  const Extents expected = extents_of(list, rest_of(list, shape));
  if (expected != shape)
    fail("it is [{}], and the shape is [{}]", fmt::join(expected, ", "), fmt::join(shape, ", "));
}

}  // namespace halyard::internal
