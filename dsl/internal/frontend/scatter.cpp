#include "dsl/internal/frontend/scatter.h"

#include "base/text.h"

namespace halyard::internal {
namespace {

void substitute(Scatter& s, const std::map<std::string, Expr>& values) {
  for (Expr& e : s.index) e = substitute_loops(values, e);
  s.value = substitute_loops(values, s.value);
  if (s.condition.defined()) s.condition = substitute_loops(values, s.condition);
}

// Removes a loop, if the index is linear in it.
bool solve(Scatter& s, size_t loop, const Expr& index, const Axis& axis) {
  const Axis own = s.loops[loop];
  const Expr i = loop_variable(own.name), plain = without_hints(index);
  const auto at = [&](const Expr& value) { return substitute_loops({{own.name, value}}, plain); };
  const int step = as_constant(ir::simplify(at(i + 1) - plain)).value_or(0);
  if (step == 0) return false;

  const Expr distance = loop_variable(axis.name) - at(0);
  const Expr value = ir::substitute_in_all_lets(ir::simplify(distance / step));
  if (std::abs(step) != 1) s.condition = conjunction(s.condition, distance % step == 0);
  if (as_loop(value) != axis.name || !same_value(own.min, axis.min) ||
      !same_value(own.extent, axis.extent))
    s.condition = conjunction(s.condition, own.min <= value && value < own.min + own.extent);
  s.loops.erase(s.loops.begin() + static_cast<ptrdiff_t>(loop));
  substitute(s, {{own.name, value}});
  return true;
}

}  // namespace

Scatter as_gather(Scatter s, const std::vector<Axis>& axes) {
  std::map<std::string, Expr> renamed;
  for (Axis& loop : s.loops) {
    const std::string name = loop.name;
    while (index_of(axes, loop.name) >= 0 ||
           std::ranges::count(s.loops, loop.name, &Axis::name) > 1)
      loop.name += "_";
    renamed[name] = loop_variable(loop.name);
  }
  substitute(s, renamed);

  // An index that is just a loop has the first claim to it.
  std::vector<bool> solved(axes.size());
  for (const bool only_loops : {true, false}) {
    for (size_t a = 0; a < axes.size(); ++a) {
      if (only_loops && as_loop(s.index[a]).empty()) continue;
      for (size_t loop = 0; loop < s.loops.size() && !solved[a]; ++loop)
        solved[a] = solve(s, loop, Expr(s.index[a]), axes[a]);
    }
  }
  for (size_t a = 0; a < axes.size(); ++a) {
    const Expr own = loop_variable(axes[a].name);
    if (!solved[a]) s.condition = conjunction(s.condition, s.index[a] == own);
    s.index[a] = own;
  }
  return s;
}

bool have_same_domain(const Scatter& a, const Scatter& b) {
  const auto same_loop = [](const Axis& x, const Axis& y) {
    return x.name == y.name && same_value(x.min, y.min) && same_value(x.extent, y.extent);
  };
  return std::ranges::equal(a.loops, b.loops, same_loop) &&
         std::ranges::equal(terms_of(a.condition), terms_of(b.condition),
                            [](const Expr& x, const Expr& y) { return ir::graph_equal(x, y); });
}

}  // namespace halyard::internal
