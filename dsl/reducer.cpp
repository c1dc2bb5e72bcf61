#include "dsl/reducer.h"

#include <cfloat>

#include "base/text.h"
#include "dsl/internal/ir/reduction.h"
#include "dsl/math.h"

namespace halyard {
namespace {

using Values = Reducer::Values;
using Step = internal::Reduction::Step;

Halide::Expr add_step(internal::Reduction& reduction, size_t terms, Step step) {
  internal::check_name("stage", step.name);
  const Halide::Type type = step.value.type();
  reduction.steps.push_back(std::move(step));
  return internal::state_variable(type, static_cast<int64_t>(terms + reduction.steps.size() - 1));
}

// Whether entry i of one top-k state goes strictly before entry j of another.
Halide::Expr goes_before(const Values& a, size_t i, const Values& b, size_t j) {
  const size_t k = a.size() / 2;
  // An entry of the identity never does, which makes the merging of one term linear in k.
  if (Halide::Internal::is_const(a[k + i], INT32_MAX)) return Halide::Internal::const_false();
  const Halide::Expr &x = a[i], &y = b[j], earlier = a[k + i] < b[k + j];
  return select(is_nan(y), is_nan(x) && earlier, is_nan(x) || y < x || (x == y && earlier));
}

// An entry ends up after as many of its own list, and of the other, as go before it.
Values merge_sorted(const Values& a, const Values& b) {
  const size_t k = a.size() / 2;
  Values merged = a;
  for (size_t place = 0; place < k; ++place) {
    for (size_t taken = 0; taken <= place; ++taken) {
      // If b[taken] goes before a[place - taken], the first place + 1 entries include it.
      const Halide::Expr included = goes_before(b, taken, a, place - taken);
      if (Halide::Internal::is_const_zero(included)) continue;
      for (const size_t part : {size_t{0}, k}) {
        const Halide::Expr last = taken == place
                                      ? b[part + taken]
                                      : select(goes_before(b, taken, a, place - taken - 1),
                                               a[part + place - taken - 1], b[part + taken]);
        merged[part + place] = select(included, last, merged[part + place]);
      }
    }
  }
  return merged;
}

}  // namespace

Halide::Expr BlockOfTerms::sum(const std::string& name, const Halide::Expr& term) {
  return add_step(reduction_, terms_, {name, Step::Kind::sum, term});
}

Halide::Expr BlockOfTerms::maximum(const std::string& name, const Halide::Expr& term) {
  return add_step(reduction_, terms_, {name, Step::Kind::maximum, term});
}

Halide::Expr BlockOfTerms::value(const std::string& name, const Halide::Expr& value,
                                 const Halide::Expr& rough) {
  return add_step(reduction_, terms_, {name, Step::Kind::value, value, rough});
}

Reducer reducers::sum(const Halide::Expr& zero) {
  return {{zero}, [](const Values& a, const Values& b) { return Values{a[0] + b[0]}; }};
}

Reducer reducers::maximum() {
  return {{-INFINITY}, [](const Values& a, const Values& b) { return Values{max(a[0], b[0])}; }};
}

Reducer reducers::top_k(int k) {
  constexpr int kMost = internal::Reduction::kMostValues / 2;
  if (k < 1 || k > kMost) internal::fail("top_k: k is {}, expected 1 to {}", k, kMost);
  Values identity(k, -INFINITY);
  identity.resize(2 * identity.size(), INT32_MAX);
  const auto of_term = [=](const Values& term) {
    if (term.size() != 2) internal::fail("a term is a value and its position");
    Values state = identity;
    state[0] = term[0], state[k] = term[1];
    return state;
  };
  return {identity, merge_sorted, of_term};
}

Reducer reducers::argmax() {
  Reducer reducer = top_k(1);
  reducer.finish = [](const Values& state) { return state[1]; };
  return reducer;
}

// The merge is that of Chan, Golub and LeVeque (1979).
Reducer reducers::welford() {
  const auto merge = [](const Values& a, const Values& b) {
    const Halide::Expr count = a[0] + b[0], delta = b[1] - a[1];
    const Halide::Expr shift = delta * (cast(delta.type(), b[0]) / max(count, 1));
    return Values{count, a[1] + shift, a[2] + b[2] + shift * (delta * a[0])};
  };
  return {{0, 0.0f, 0.0f},
          merge,
          [](const Values& term) { return Values{1, term[0], 0.0f}; },
          [](const Values& state) { return state[2] / state[0]; }};
}

// Milakov and Gimelshein, arXiv:1805.02867. Since the number subtracted is whole, rescaling a state
// is exact.
Reducer reducers::softmax_base2() {
  using Halide::Expr;
  // A subnormal weight is lost beside the largest, and would only slow the products down.
  static constexpr Underflow kFlush = Underflow::to_zero;
  const auto top_for = [](const Expr& peak) {
    return select(peak < -FLT_MAX, -FLT_MAX, ceil(peak));
  };
  const auto merge = [](const Values& a, const Values& b) {
    const Expr top = select(a[2] < b[2], b[2], a[2]);
    const Expr of_a = exp2_whole(a[2] - top, kFlush), of_b = exp2_whole(b[2] - top, kFlush);
    return Values{multiply_add(a[0], of_a, b[0] * of_b), multiply_add(a[1], of_a, b[1] * of_b),
                  top};
  };
  const auto of_term = [=](const Values& term) {
    if (term.size() != 2) internal::fail("a term is a logit and a value");
    if (term[0].type() != Halide::Float(32)) internal::fail("a logit must be in f32");
    const Expr top = top_for(term[0]), weight = exp2_nonpositive(term[0] - top, kFlush);
    return Values{term[1] * weight, weight, top};
  };
  const auto of_block = [=](BlockOfTerms& block, const Values& term) {
    const Expr top = block.value("top", top_for(block.maximum("peak", term[0]))),
               below = term[0] - top;
    const Expr weight = block.value("weights", exp2_nonpositive(below, kFlush),
                                    rough_exp2_nonpositive(below, kFlush));
    const Expr mass = block.sum("mass", weight);
    return Values{block.sum("weighted", product(term[1], weight)), mass, top};
  };
  return {{0.0f, 0.0f, -FLT_MAX},
          merge,
          of_term,
          [](const Values& state) { return state[0] / state[1]; },
          of_block,
          -INFINITY};
}

}  // namespace halyard
