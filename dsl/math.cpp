#include "dsl/math.h"

#include <numbers>

namespace halyard {
namespace {

using Halide::Expr;

constexpr double kTurn = 2 * std::numbers::pi;

// The terms of degree first, first + 2, ... last in the Taylor series of sine or cosine, over
// turns^first. Up to a quarter turn, the next term is below 1e-8.
Expr taylor(const Expr& turns, int first, int last) {
  const Expr square = turns * turns;
  Expr sum;
  for (int n = last; n >= first; n -= 2) {
    const auto term =
        static_cast<float>(((n / 2) % 2 == 0 ? 1 : -1) * std::pow(kTurn, n) / std::tgamma(n + 1));
    sum = sum.defined() ? (sum * square) + term : term;
  }
  return sum;
}

// The angle in [0, 1/4] that has the same sine and cosine, but for their signs.
Expr first_quadrant(const Expr& turns) { return min(abs(turns), 0.5f - abs(turns)); }

}  // namespace

Expr rsqrt(const Expr& x) { return 1 / sqrt(x); }

Expr sin_turns(const Expr& turns) {
  if (turns.type().bits() == 64) return sin(turns * Expr(kTurn));
  const Expr angle = first_quadrant(turns);
  const Expr size = angle * taylor(angle, 1, 13);
  return select(turns < 0, -size, size);
}

Expr cos_turns(const Expr& turns) {
  if (turns.type().bits() == 64) return cos(turns * Expr(kTurn));
  const Expr size = taylor(first_quadrant(turns), 0, 12);
  return select(abs(turns) > 0.25f, -size, size);
}

}  // namespace halyard
