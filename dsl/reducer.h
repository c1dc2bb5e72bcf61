// Associative reductions whose state has several values. See docs/dsl.md.
#pragma once

#include <Halide.h>

#include <functional>
#include <string>
#include <vector>

namespace halyard {

namespace internal {
struct Reduction;
}

// Defines the stages that reduce one block of terms. Each call makes a stage of that name, if a
// schedule blocks the reduction, and returns its value.
class BlockOfTerms {
 public:
  BlockOfTerms(internal::Reduction& reduction, size_t terms)
      : reduction_(reduction), terms_(terms) {}

  Halide::Expr sum(const std::string& name, const Halide::Expr& term);
  Halide::Expr maximum(const std::string& name, const Halide::Expr& term);
  // With `rough`, a schedule may keep this stage in T instead, and compute it in that cheaper way.
  Halide::Expr value(const std::string& name, const Halide::Expr& value,
                     const Halide::Expr& rough = {});

 private:
  internal::Reduction& reduction_;
  size_t terms_;
};

// A schedule may merge the terms in any order and grouping, so `merge` must be associative and
// commutative, but for rounding. A scan needs only the first.
struct Reducer {
  using Values = std::vector<Halide::Expr>;

  // The state of no terms. Its values decide the types: a real, an int32 or an int64.
  Values identity;
  std::function<Values(const Values& a, const Values& b)> merge;
  // The state of one term. By default, a term is a state.
  std::function<Values(const Values& term)> of_term = {};
  // What Element::result() gives. By default, it is the first value of the state.
  std::function<Halide::Expr(const Values& state)> finish = {};
  // The state of a whole block, if that has a cheaper form than merging its terms one by one.
  std::function<Values(BlockOfTerms& block, const Values& term)> of_block = {};
  // A term whose first value is this changes nothing, so a block can mask terms instead of testing.
  Halide::Expr neutral = {};
};

namespace reducers {

// With a `zero` of 0, the sum is of integers.
Reducer sum(const Halide::Expr& zero = 0.0f);
// A NaN wins.
Reducer maximum();
// A term is a value and its position. The state has the k largest values, largest first, and then
// their positions. NaN is the largest, and of equal values the lowest position comes first.
Reducer top_k(int k);
// top_k(1), whose result is the position.
Reducer argmax();
// Welford's algorithm. The state is the count, the mean and the sum of squared deviations, and the
// result is the population variance.
Reducer welford();
// Online softmax. A term is a logit in powers of two and a value, and the result is the values'
// weighted mean. The state is the weighted sum, the sum of the weights, and the whole number that
// was subtracted from each logit. A weight below 2^-126 of the largest counts as 0.
Reducer softmax_base2();

}  // namespace reducers

}  // namespace halyard
