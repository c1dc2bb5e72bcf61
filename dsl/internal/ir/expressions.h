// The expressions of a definition. They are Halide's, with three kinds of placeholder that only
// lowering replaces: symbols, reads and roundings. Loops are plain variables.
#pragma once

#include <Halide.h>

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "dsl/dtype.h"

namespace halyard::internal {

namespace ir = Halide::Internal;
using Expr = Halide::Expr;
using Index = std::vector<Expr>;

inline Expr loop_variable(const std::string& name) {
  return ir::Variable::make(Halide::Int(32), name);
}
// The name of a bare loop variable, or "".
std::string as_loop(const Expr& e);

Expr make_symbol(const std::string& name, Halide::Type type = Halide::Int(32));
// The name of a bare symbol, or "".
std::string as_symbol(const Expr& e);

struct Read {
  std::string name;  // of an input or a stage
  Index index;
  int component = 0;  // of a stage that folds several values
};
Expr make_read(Halide::Type type, const Read& read);
std::optional<Read> as_read(const Expr& e);

struct Rounding {
  DType dtype;
  Expr value;
};
Expr make_rounding(const Rounding& rounding);
std::optional<Rounding> as_rounding(const Expr& e);

// One of the values that a reduction has so far.
Expr state_variable(Halide::Type type, int64_t component);
Expr substitute_state(const Index& state, const Expr& e);

// a * b + c, in which the product need not be rounded. With a c of 0, it is a term for a sum.
Expr make_multiply_add(const Expr& a, const Expr& b, const Expr& c);
const ir::Call* as_multiply_add(const Expr& e);

// What finite_or_sum() in dsl/math.h gives.
Expr make_fallback_sum(const Expr& estimate, const Index& extents,
                       const std::function<Expr(const Index&)>& term);
struct FallbackSum {
  Expr estimate;
  Index extents;
  std::function<Expr(const Index&)> term;
};
std::optional<FallbackSum> as_fallback_sum(const Expr& e);
bool has_fallback_sum(const Expr& e);

// Evaluates only the one that it picks.
Expr either(const Expr& predicate, const Expr& then, const Expr& otherwise);
bool is_branch(const Expr& e);
// Whether the node is an impure call.
bool has_effect(const Expr& e);
// The operands of &&.
std::vector<Expr> terms_of(const Expr& condition);
// a && b, where either may be undefined.
Expr conjunction(const Expr& a, const Expr& b);

// Throws if it is too deep for the stack, or has too many nodes once shared ones are written out.
void check_complexity(const Expr& e);

// Calls f on each distinct node, children first.
void for_each_node(const Expr& e, const std::function<void(const Expr&)>& f);
bool has_node(const Expr& e, const std::function<bool(const Expr&)>& test);
// Of a lowered expression.
bool has_load(const Expr& e);
// Rebuilds an expression from the leaves up. f gets each node with its new children.
Expr rewrite(const Expr& e, const std::function<Expr(const Expr&)>& f);

// All at once, so that names may be exchanged.
Expr substitute_loops(const std::map<std::string, Expr>& values, const Expr& e);
std::vector<Read> reads_in(const Expr& e);
// In order of first appearance.
std::vector<std::string> loops_in(const Expr& e);
std::set<std::string> symbols_in(const Expr& e);

// The exponent of the least power of two that is at least n, which is positive.
Expr exponent_above(const Expr& n);
// Of a number that is not negative, by a multiplication. A size of 0 divides as 1.
Expr divide_by_size(const Expr& number, const Expr& size);
// The number, if this is what divide_by_size() gave.
Expr dividend_of(const Expr& e);
// A hint that a value, which reads index tensors, is to be computed outside the loops that it does
// not depend on.
Expr make_invariant(const Expr& e);
const ir::Call* as_invariant(const Expr& e);
// Without that hint, and without likely() and promise_clamped(), which are for Halide's own
// lowering.
Expr without_hints(const Expr& e);

// An int32 expression with its arithmetic done in int64.
Expr in_int64(const Expr& e);

Expr divide_up(const Expr& n, const Expr& size);

bool same_value(const Expr& a, const Expr& b);
std::optional<int> as_constant(const Expr& e);

// As a user would write it: "(N + 15)//16".
std::string to_text(const Expr& e);

}  // namespace halyard::internal
