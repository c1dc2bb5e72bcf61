#include "dsl/graph/internal/attempt.h"

#include <cmath>

namespace halyard::graph::internal {
namespace {

using graph::Pattern;

bool is_number_near(const Value& value, std::optional<double> wanted) {
  if (!value.is_constant() || elements_in(value) != 1) return false;
  const double slack = value.dtype() == bf16 ? 0x1p-8 : value.dtype() == f16 ? 0x1p-11 : 0x1p-22;
  return !wanted || std::abs(*value.uniform() - *wanted) <= slack * std::abs(*wanted);
}

// A quick test, since most nodes are of another kind.
bool may_match(const Pattern& pattern, const Node& node) {
  if (pattern.form == Pattern::Form::node) return pattern.kind == node.kind;
  return pattern.parts.empty() ||
         std::ranges::any_of(pattern.parts, [&](const Pattern& p) { return may_match(p, node); });
}

// Each function calls `next` once for each way to match, and then undoes what it did.
class Matcher {
 public:
  using Next = std::function<void()>;

  explicit Matcher(const Value& result) : state{result} {}

  void visit(const Pattern& pattern, const Value& value, const Next& next) {
    if (!may_match(pattern, value.node())) return;
    if (pattern.name.empty()) return visit_form(pattern, value, next);
    const auto [entry, fresh] = state.named.emplace(pattern.name, value);
    if (entry->second == value) visit_form(pattern, value, next);
    if (fresh) state.named.erase(entry);
  }

  Attempt state;

 private:
  void visit_form(const Pattern& pattern, const Value& value, const Next& next) {
    switch (pattern.form) {
      case Pattern::Form::any: return next();
      case Pattern::Form::scalar: return is_number_near(value, pattern.number) ? next() : void();
      case Pattern::Form::view: return visit(pattern.parts[0], value.whole(), next);
      case Pattern::Form::node: return visit_node(pattern, value, next);
      case Pattern::Form::either:
        for (const Pattern& choice : pattern.parts) visit(choice, value, next);
    }
  }

  void visit_node(const Pattern& pattern, const Value& value, const Next& next) {
    const Node& node = value.node();
    if (node.kind != pattern.kind || node.is_source() || !value.is_whole()) return;
    if (!pattern.parts.empty() && pattern.parts.size() != node.inputs.size()) return;
    const auto [entry, fresh] = state.nodes.insert(&node);
    visit_all(pattern.parts, node.inputs, 0, next);
    if (node.pointwise != nullptr && node.pointwise->commutes && node.inputs[0] != node.inputs[1])
      visit_all(pattern.parts, {node.inputs[1], node.inputs[0]}, 0, next);
    if (fresh) state.nodes.erase(entry);
  }

  void visit_all(const std::vector<Pattern>& patterns, const std::vector<Value>& values,
                 size_t from, const Next& next) {
    if (from == patterns.size()) return next();
    visit(patterns[from], values[from], [&] { visit_all(patterns, values, from + 1, next); });
  }
};

}  // namespace

std::vector<Attempt> match(const Pattern& pattern, const Value& value) {
  std::vector<Attempt> found;
  if (!may_match(pattern, value.node())) return found;
  Matcher matcher(value);
  matcher.visit(pattern, value, [&] {
    if (matcher.state.nodes.contains(&value.node())) found.push_back(matcher.state);
  });
  return found;
}

}  // namespace halyard::graph::internal
