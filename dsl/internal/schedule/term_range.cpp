#include "dsl/internal/schedule/term_range.h"

#include "base/text.h"

namespace halyard::internal {
namespace {

// Halide's is_monotonic() follows no product with a size, and no division by one.
enum class Direction : uint8_t { steady, rises, falls, unknown };

Direction opposite(Direction d) {
  return d == Direction::rises ? Direction::falls : d == Direction::falls ? Direction::rises : d;
}

Direction together(Direction a, Direction b) {
  return a == Direction::steady ? b : b == Direction::steady || a == b ? a : Direction::unknown;
}

Direction direction_of(const Expr& e, const std::string& loop) {
  if (!ir::expr_uses_var(e, loop)) return Direction::steady;
  if (as_loop(e) == loop) return Direction::rises;
  const auto of = [&](const Expr& part) { return direction_of(part, loop); };
  const auto scaled = [&](const Expr& part, const Expr& factor) {
    if (of(factor) != Direction::steady) return Direction::unknown;
    return ir::can_prove(factor >= 0)   ? of(part)
           : ir::can_prove(factor <= 0) ? opposite(of(part))
                                        : Direction::unknown;
  };
  if (const Expr dividend = dividend_of(e); dividend.defined()) return of(dividend);
  if (const auto* op = e.as<ir::Add>()) return together(of(op->a), of(op->b));
  if (const auto* op = e.as<ir::Sub>()) return together(of(op->a), opposite(of(op->b)));
  if (const auto* op = e.as<ir::Min>()) return together(of(op->a), of(op->b));
  if (const auto* op = e.as<ir::Max>()) return together(of(op->a), of(op->b));
  if (const auto* op = e.as<ir::Div>()) return scaled(op->a, op->b);
  if (const auto* op = e.as<ir::Mul>())
    return of(op->a) == Direction::steady ? scaled(op->b, op->a) : scaled(op->a, op->b);
  const auto* choice = e.as<ir::Select>();
  if (choice == nullptr || of(choice->condition) != Direction::steady) return Direction::unknown;
  return together(of(choice->true_value), of(choice->false_value));
}

}  // namespace

TermRange::TermRange(const Nest& nest, const Stage& stage, const Axis& loop)
    : nest_(nest), extent_(loop.extent) {
  const auto is_bound = [&](const Expr& index, const Expr& bound) {
    return as_loop(index) == loop.name && !ir::expr_uses_var(bound, loop.name);
  };
  for (const Expr& term : terms_of(stage.condition)) {
    const auto* less = term.as<ir::LT>();
    const auto* at_most = term.as<ir::LE>();
    if (less != nullptr && is_bound(less->a, less->b)) {
      end = end.defined() ? min(end, less->b) : less->b;
    } else if (at_most != nullptr && is_bound(at_most->b, at_most->a)) {
      first = first.defined() ? max(first, at_most->a) : at_most->a;
    } else {
      others = conjunction(others, term);
    }
  }
  first = first.defined() ? max(first, 0) : 0;
  end = end.defined() ? max(min(end, extent_), 0) : extent_;
  for (const Axis& axis : stage.axes) {
    if (axis.tiling == Axis::Tiling::in_tile) row = &axis;
  }
}

TermRange::Span TermRange::some(const Expr& low, const Expr& high) const {
  return {make_invariant(extreme(first, false, low, high, 0)),
          make_invariant(extreme(end, true, low, high, extent_))};
}

TermRange::Span TermRange::all(const Expr& low, const Expr& high) const {
  return {make_invariant(extreme(first, true, low, high, extent_)),
          make_invariant(extreme(end, false, low, high, 0))};
}

// A bound that can be shown to rise or fall along the rows has its extremes at the two ends.
Expr TermRange::extreme(const Expr& bound, bool largest, const Expr& low, const Expr& high,
                        const Expr& unknown) const {
  if (row == nullptr || !ir::expr_uses_var(bound, row->name)) return bound;
  const Direction direction = direction_of(without_hints(without_stages(nest_, bound)), row->name);
  if (direction == Direction::unknown) return unknown;
  return substitute_loops({{row->name, largest == (direction == Direction::falls) ? low : high}},
                          bound);
}

}  // namespace halyard::internal
