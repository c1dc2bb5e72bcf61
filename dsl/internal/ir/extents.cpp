#include "dsl/internal/ir/extents.h"

#include <ranges>

#include "base/text.h"
#include "dsl/internal/ir/sizes.h"
#include "dsl/internal/ir/threads.h"

namespace halyard::internal {
namespace {

using Sizes = std::map<std::string, Expr>;

// Adds the pieces that a stage's splits and fusions make of a region.
Sizes with_pieces(const Stage& stage, Sizes sizes) {
  for (const Axis& axis : stage.reductions) sizes[axis.name] = axis.extent;
  for (const Transform& t : stage.transforms) {
    if (t.is_split) {
      sizes[t.outer] = simplified(divide_up(sizes[t.whole], t.factor));
      sizes[t.inner] = t.factor;
    } else {
      sizes[t.whole] = simplified(sizes[t.outer] * sizes[t.inner]);
    }
  }
  return sizes;
}

// How many values some indices cover, given how many each loop takes. Undefined if that is not
// known.
Expr width(const Index& indices, const Sizes& spans) {
  if (std::ranges::all_of(indices, [&](const Expr& e) { return ir::equal(e, indices[0]); }) &&
      spans.contains(as_loop(indices[0])))
    return spans.at(as_loop(indices[0]));
  ir::Scope<ir::Interval> scope;
  for (const auto& [loop, span] : spans) {
    const Expr start = as_constant(span) ? loop_variable(loop + "#") * span : 0;
    scope.push(loop, ir::is_const_one(span) ? ir::Interval::single_point(start)
                                            : ir::Interval(start, start + (span - 1)));
  }
  ir::Interval all = ir::Interval::nothing();
  for (const Expr& index : indices)
    all.include(ir::bounds_of_expr_in_scope(without_hints(index), scope));
  if (!all.is_bounded()) return {};
  const Expr size = difference(all.max + 1, all.min);
  return is_uniform(size) ? size : ir::find_constant_bound(size, ir::Direction::Upper);
}

}  // namespace

Extents::Fixed Extents::fixed_for(const Stage& stage, const Fixed* among) const {
  std::vector<Place> loops = nest_.loops_around(stage);
  loops.resize(loops.size() - stage.levels.size());
  Fixed fixed;
  for (const Place& loop : loops) {
    if (!varies_for(nest_, stage, loop) && (among == nullptr || among->contains(loop.text())))
      fixed.insert(loop.text());
  }
  return fixed;
}

const Sizes& Extents::region(const Stage& stage, const Fixed& fixed) {
  const auto [known, first] = regions_.try_emplace({stage.name, fixed});
  Sizes& sizes = known->second;
  if (!first) return sizes;
  for (const Axis& axis : stage.axes) sizes[axis.name] = axis.extent;
  if (fixed.empty()) return sizes;

  Index widest(stage.axes.size(), 0);
  for (const Stage* consumer : nest_.consumers(stage)) {
    std::vector<Index> indices(stage.axes.size());
    for (const Read& read : consumer->reads()) {
      for (size_t i = 0; read.name == stage.name && i < indices.size(); ++i)
        indices[i].push_back(read.index[i]);
    }
    const Sizes taken = spans(*consumer, fixed);
    for (size_t i = 0; i < indices.size(); ++i) {
      const Expr own = indices[i].empty() ? Expr() : width(indices[i], taken);
      widest[i] = !own.defined() || !widest[i].defined() ? Expr()
                  : ir::is_const_zero(widest[i])         ? own
                                                         : simplified(max(widest[i], own));
    }
  }
  for (size_t i = 0; const Axis& axis : stage.axes) {
    const Expr& size = widest[i++];
    if (size.defined() && !axis.whole && axis.name != stage.scanned &&
        !(as_constant(axis.extent) && as_constant(size) > as_constant(axis.extent)))
      sizes[axis.name] = size;
  }
  return sizes;
}

// How many values each of a stage's axes and reductions takes while those loops are fixed.
Sizes Extents::spans(const Stage& stage, const Fixed& fixed) {
  const Sizes full = with_pieces(stage, region(stage, fixed_for(stage, &fixed)));
  Sizes taken = full;
  std::set<std::string> narrowed;
  for (const Level& level : stage.levels) {
    if (!fixed.contains(nest_.canonical({stage.name, level.name}).text())) continue;
    taken[level.name] = 1;
    narrowed.insert(level.name);
  }
  for (const Transform& t : std::views::reverse(stage.transforms)) {
    if (t.is_split && narrowed.contains(t.outer)) {
      taken[t.whole] = simplified(((taken[t.outer] - 1) * t.factor) + taken[t.inner]);
      if (ir::can_prove(full.at(t.whole) <= taken[t.whole])) taken[t.whole] = full.at(t.whole);
      narrowed.insert(t.whole);
    } else if (!t.is_split && narrowed.contains(t.whole)) {
      // A run of a fused loop may cross from one row to the next.
      const bool one = ir::is_const_one(taken[t.whole]);
      taken[t.outer] = one ? 1 : simplified(((taken[t.whole] - 2) / max(full.at(t.inner), 1)) + 2);
      if (one) taken[t.inner] = 1;
      narrowed.insert({t.outer, t.inner});
    }
  }
  return taken;
}

Sizes Extents::of_loops(const Stage& stage) {
  Sizes sizes = stage.at ? with_pieces(stage, region(stage, fixed_for(stage))) : Sizes{};
  for (const Level& level : stage.levels) {
    if (!stage.at || level.kind > Level::Kind::blocks) sizes[level.name] = level.extent;
  }
  return sizes;
}

}  // namespace halyard::internal
