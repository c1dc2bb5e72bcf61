#include "dsl/math.h"

#include <numbers>
#include <ranges>

#include "dsl/internal/frontend/derivative.h"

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

Expr sine_of(const Expr& turns) {
  const Expr angle = first_quadrant(turns);
  const Expr size = angle * taylor(angle, 1, 13);
  return select(turns < 0, -size, turns == 0, turns, size);
}

Expr cosine_of(const Expr& turns) {
  const Expr size = taylor(first_quadrant(turns), 0, 12);
  return select(abs(turns) > 0.25f, -size, size);
}

// The constant term comes first, and each is multiplied by `scale`.
Expr polynomial(const Expr& x, const std::vector<float>& coefficients, float scale = 1) {
  Expr sum;
  for (const float c : std::views::reverse(coefficients))
    sum = sum.defined() ? multiply_add(sum, x, c * scale) : c * scale;
  return sum;
}

// Makes 2^n from the bits of a sum. For gradual underflow the power is too large by 2^24, and what
// it multiplies is as much too small, so that one product rounds to the subnormal.
struct Powers {
  explicit Powers(Underflow underflow) : lift(underflow == Underflow::gradual ? 24 : 0) {}

  // The n whose power is 0.
  float least() const { return static_cast<float>(-127 - lift); }
  Expr limited(const Expr& x) const { return select(x < least(), least(), x); }
  // Adding this rounds to a whole number, and leaves its power's exponent in the lowest bits.
  float rounder() const { return 0x1.8p23f - least(); }
  float scale() const { return std::ldexp(1.0f, -lift); }
  static Expr power(const Expr& rounded) {
    return Halide::reinterpret<float>(Halide::reinterpret<uint32_t>(rounded) << 23);
  }

  int lift;
};

Expr as_power_of_two(const Expr& power, const Expr& x) {
  return with_derivative(power, x, power * std::numbers::ln2_v<float>);
}

// Given the polynomial for -1/2 to 1/2.
Expr exp2_from(const Expr& x, Underflow underflow, const std::vector<float>& coefficients) {
  const Powers powers(underflow);
  const Expr limited = powers.limited(x), rounded = limited + powers.rounder();
  const Expr fraction = limited - (rounded - powers.rounder());
  return as_power_of_two(
      Powers::power(rounded) * polynomial(fraction, coefficients, powers.scale()), x);
}

}  // namespace

Expr multiply_add(const Expr& a, const Expr& b, const Expr& c) {
  const Halide::Type type = (a * b + c).type();
  if (!type.is_float()) return a * b + c;
  return internal::make_multiply_add(cast(type, a), cast(type, b), cast(type, c));
}

Expr product(const Expr& a, const Expr& b) { return multiply_add(a, b, 0); }

Expr branch(const Expr& condition, const Expr& then, const Expr& otherwise) {
  // select() checks the types, and matches them.
  const Halide::Type type = select(condition, then, otherwise).type();
  return internal::either(condition, cast(type, then), cast(type, otherwise));
}

Expr known_below(const Expr& index, const Expr& extent) {
  return Halide::Internal::promise_clamped(index, 0, extent - 1);
}

std::array<Expr, 2> unflatten(const Expr& index, const Expr& outer, const Expr& inner) {
  const Expr quotient = internal::divide_by_size(index, inner);
  return {known_below(quotient, outer), known_below(index - (quotient * inner), inner)};
}

Expr finite_or_sum(const Expr& estimate, const std::vector<Expr>& extents,
                   const std::function<Expr(const std::vector<Expr>&)>& term) {
  return internal::make_fallback_sum(estimate, extents, term);
}

Expr with_derivative(const Expr& value, const Expr& x, const Expr& derivative) {
  return internal::mark_derivative(value, x, derivative);
}

Expr exp2_nonpositive(const Expr& x, Underflow underflow) {
  // The polynomials here are minimax fits of the relative error.
  return exp2_from(x, underflow,
                   {1, 0.693147182f, 0.240226492f, 0.0555035733f, 0.00961823761f, 0.00133907353f,
                    0.000154035079f});
}

Expr rough_exp2_nonpositive(const Expr& x, Underflow underflow) {
  return exp2_from(x, underflow, {1, 0.693282954f, 0.242211178f, 0.0550089089f});
}

Expr exp_nonpositive(const Expr& x) { return exp2_nonpositive(x * std::numbers::log2e_v<float>); }

Expr exp2_whole(const Expr& x, Underflow underflow) {
  const Powers powers(underflow);
  const Expr power = Powers::power(powers.limited(x) + powers.rounder());
  return as_power_of_two(
      underflow == Underflow::to_zero ? power : select(is_nan(x), x, power * powers.scale()), x);
}

Expr sigmoid(const Expr& x) {
  const Expr e = exp_nonpositive(-abs(x));
  return with_derivative(select(x < 0, e, 1) / (1 + e), x, e / ((1 + e) * (1 + e)));
}

Expr hyperbolic_tangent(const Expr& x) {
  // Near 0, the difference would lose its digits.
  const Expr e = exp_nonpositive(-2 * abs(x)), far = (1 - e) / (1 + e);
  const Expr near = x * polynomial(x * x, {1, -1.0f / 3, 2.0f / 15, -17.0f / 315, 62.0f / 2835});
  return with_derivative(select(abs(x) < 0.25f, near, x < 0, -far, far), x,
                         4 * e / ((1 + e) * (1 + e)));
}

Expr normal_cdf(const Expr& x) {
  const Expr t = 1 / multiply_add(0.3f, abs(x), 1);
  const Expr bell = exp_nonpositive(x * x * -0.5f);
  const Expr tail = bell * t *
                    polynomial(t, {0.119629301f, 0.120753966f, 0.0999134108f, 0.128561929f,
                                   -0.0536842421f, 0.206354186f, -0.157203496f, 0.0356748775f});
  return with_derivative(select(x < 0, tail, 1 - tail), x,
                         bell / static_cast<float>(std::sqrt(kTurn)));
}

Expr log1p(const Expr& x) {
  // The quotient makes up for what the sum has rounded away.
  const Expr sum = 1 + x;
  return with_derivative(select(sum == 1 || sum == INFINITY, x, log(sum) * (x / (sum - 1))), x,
                         1 / sum);
}

Expr rsqrt(const Expr& x) { return 1 / sqrt(x); }

Expr sin_turns(const Expr& turns) {
  if (turns.type().bits() == 64) return sin(turns * Expr(kTurn));
  return with_derivative(sine_of(turns), turns, cosine_of(turns) * static_cast<float>(kTurn));
}

Expr cos_turns(const Expr& turns) {
  if (turns.type().bits() == 64) return cos(turns * Expr(kTurn));
  return with_derivative(cosine_of(turns), turns, sine_of(turns) * static_cast<float>(-kTurn));
}

}  // namespace halyard
