#include "dsl/internal/codegen/elementary.h"

#include <bit>
#include <cfloat>
#include <numbers>
#include <ranges>
#include <span>

namespace halyard::internal {
namespace {

using Halide::cast;
using Halide::reinterpret;

// ln 2 in two parts. The first has few bits, so its product with an exponent is exact.
constexpr float kLn2High = 0x1.62e4p-1f, kLn2Low = 0x1.7f7d1cp-20f;
// A minimax fit of (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2, from the constant term on.
constexpr std::array kExpTail = {0.49999994f, 0.166665211f, 0.041668389f, 0.00836873613f,
                                 0.00138145592f};

// The constant term comes first.
Expr horner(const Expr& x, std::span<const float> coefficients) {
  Expr sum;
  for (const float c : std::views::reverse(coefficients)) sum = sum.defined() ? sum * x + c : c;
  return sum;
}

Expr unsigned_bits(uint32_t bits) { return Expr(bits); }

}  // namespace

Expr exp_f32(const Expr& x) {
  // Past these the result is 0 or infinite. A NaN fails both tests.
  const Expr limited = select(x < -104.0f, -104.0f, 89.0f < x, 89.0f, x);
  // x = n ln 2 + r. Adding this rounds to n, and leaves n + 254 in the lowest bits.
  constexpr float kRounder = 0x1.8p23f + 254;
  const Expr rounded = limited * std::numbers::log2e_v<float> + kRounder, n = rounded - kRounder;
  const Expr r = (limited - n * kLn2High) - n * kLn2Low;
  // 2^n in two factors, since it need not be a normal number itself.
  const Expr exponents = reinterpret<uint32_t>(rounded) & 0x1ff, half = exponents >> 1;
  return (1 + (r + r * r * horner(r, kExpTail))) * reinterpret<float>(half << 23) *
         reinterpret<float>((exponents - half) << 23);
}

Expr expm1_f32(const Expr& x) {
  return select(abs(x) < 0.34f, x * (1 + x * horner(x, kExpTail)), exp_f32(x) - 1);
}

Expr log_f32(const Expr& x) {
  // A minimax fit of (log(1 + f) - f + f^2 / 2) / f^3.
  constexpr std::array kTail = {0.333333313f, -0.250008196f, 0.200012267f, -0.166233569f,
                                0.142017573f, -0.13160184f,  0.127615824f, -0.0763449743f};
  // x = 2^n (1 + f), with 1 + f between the square roots of a half and of 2.
  constexpr auto kRootHalf = std::bit_cast<uint32_t>(std::numbers::sqrt2_v<float> / 2);
  const Expr subnormal = x < FLT_MIN;
  // With 256 added to n, so that it is never negative.
  const Expr above = reinterpret<uint32_t>(select(subnormal, x * 0x1p23f, x)) +
                     unsigned_bits((256U << 23) - kRootHalf);
  const Expr n = cast<float>(cast<int32_t>(above >> 23)) - select(subnormal, 279.0f, 256.0f);
  const Expr f = reinterpret<float>((above & 0x7fffff) + unsigned_bits(kRootHalf)) - 1;
  const Expr result = n * kLn2High + (f + (f * f * (f * horner(f, kTail) - 0.5f) + n * kLn2Low));
  return select(x < 0, NAN, x == 0, -INFINITY, x < INFINITY, result, x);
}

}  // namespace halyard::internal
