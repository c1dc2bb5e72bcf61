#include "dsl/internal/frontend/steps.h"

#include "base/text.h"
#include "dsl/internal/frontend/derivative.h"

namespace halyard::internal {
namespace {

// Converts between a reducer's values and what its stage stores.
class StateTypes {
 public:
  StateTypes(Halide::Type real, const Index& identity) {
    if (identity.empty() || identity.size() > Reduction::kMostValues)
      fail("the state has {} values, expected 1 to {}", identity.size(), Reduction::kMostValues);
    for (const Expr& value : identity)
      types.push_back(value.type().is_float() ? real
                                              : Halide::Int(std::max(value.type().bits(), 32)));
    const bool alike = std::ranges::count(types, types[0]) == std::ssize(types);
    stored_ =
        alike ? types[0] : Halide::Int(std::ranges::max(types, {}, &Halide::Type::bits).bits());
    // Bits have no derivative, and f64 holds each of the values too.
    if (!alike && MarkDerivatives::is_on) stored_ = Halide::Float(64);
  }

  Index typed(const char* source, Index values) const {
    if (values.size() != types.size())
      fail("the state has {} values, and {} gives {}", types.size(), source, values.size());
    for (size_t c = 0; c < types.size(); ++c)
      values[c] = ir::substitute_in_all_lets(cast(types[c], values[c]));
    return values;
  }

  Index stored(const char* source, const Index& values) const {
    Index bits;
    for (const Expr& value : typed(source, values)) bits.push_back(to_bits(stored_, value));
    return bits;
  }

  // The first or the second state that an expression takes.
  Index argument(size_t which) const {
    Index state;
    for (size_t c = 0; c < types.size(); ++c)
      state.push_back(from_bits(
          types[c], state_variable(stored_, static_cast<int64_t>((which * types.size()) + c))));
    return state;
  }

  std::vector<Halide::Type> types;

 private:
  Halide::Type stored_;
};

}  // namespace

Index define_steps(Stage& stage, Halide::Type real, const Index& initial,
                   const std::function<Index(const Index&)>& step) {
  Index state;
  for (const Expr& value : initial) {
    stage.initial.push_back(cast(real, value));
    state.push_back(state_variable(real, std::ssize(state)));
  }
  Index next = step(state);
  if (initial.empty() || next.size() != initial.size())
    fail("the state has {} values, and the step gives {}", initial.size(), next.size());
  for (Expr& value : next) value = cast(real, value);
  return next;
}

Index define_steps(Stage& stage, Halide::Type real, const Reducer& reducer, const Index& term) {
  if (!reducer.merge) fail("the reducer has no merge");
  if (term.empty()) fail("the term has no values");
  const StateTypes state(real, reducer.identity);
  const Index so_far = state.argument(0);
  const Index one = state.typed("a term", reducer.of_term ? reducer.of_term(term) : term);

  Reduction reduction;
  reduction.types = state.types;
  reduction.merge = state.stored("merge", reducer.merge(so_far, state.argument(1)));
  reduction.finish = reducer.finish ? reducer.finish(so_far) : so_far[0];
  if (reducer.neutral.defined()) reduction.neutral = cast(term[0].type(), reducer.neutral);
  if (reducer.of_block) {
    Index arguments;
    for (const Expr& value : term)
      arguments.push_back(state_variable(value.type(), std::ssize(arguments)));
    BlockOfTerms block(reduction, term.size());
    reduction.of_block = state.stored("of_block", reducer.of_block(block, arguments));
    for (Reduction::Step& step : reduction.steps) {
      for (Expr* e : {&step.value, &step.rough})
        *e = e->defined() ? ir::substitute_in_all_lets(*e) : *e;
    }
    stage.term = term;
  }
  for (const Expr& e : reduction.expressions()) {
    if (!loops_in(e).empty() || !reads_in(e).empty())
      fail("a reducer must not use loops or tensors itself: pass what it needs in the term");
  }
  stage.reducer = std::make_shared<const Reduction>(std::move(reduction));
  stage.initial = state.stored("the identity", reducer.identity);
  return state.stored("merge", reducer.merge(so_far, one));
}

}  // namespace halyard::internal
