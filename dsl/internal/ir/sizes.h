// Arithmetic on extents. Most are known only at the call, where the host works them out.
#pragma once

#include "dsl/internal/ir/expressions.h"

namespace halyard::internal {

constexpr int kWarp = 32;

// The least power of two that is at least `count`, but no more than `most`, which is one.
Expr fit(const Expr& count, int most);

// Of a number that is not negative, by a size. A size of 0 divides as 1.
Expr quotient(const Expr& number, const Expr& size);

// Whether it is the same for every thread of a launch, so that the host can compute it.
bool is_uniform(const Expr& e);

// The most that a uniform expression can be, over every value of each fit() in it.
std::optional<int64_t> constant_bound(const Expr& e);

// Halide's simplification, with no lets.
Expr simplified(const Expr& e);
// a - b, with the products multiplied out, since Halide cancels only what is near at hand.
Expr difference(const Expr& a, const Expr& b);

// For messages.
std::string size_text(const Expr& e);

// fit() and quotient() as arithmetic. A GPU has no divider, so a quotient is a multiplication.
Expr expand_sizes(const Expr& e);

}  // namespace halyard::internal
