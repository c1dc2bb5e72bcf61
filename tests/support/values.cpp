#include "tests/support/values.h"

#include <fmt/format.h>

#include <bit>
#include <cmath>

namespace halyard::test {
namespace {

struct Format {
  int mantissa, bias;
  uint64_t sign() const { return 0x8000; }
  uint64_t infinity() const { return static_cast<uint64_t>((2 * bias) + 1) << mantissa; }
};

Format format_of(DType dtype) { return dtype == f16 ? Format{10, 15} : Format{7, 127}; }

}  // namespace

int64_t count_of(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) count *= extent;
  return count;
}

double decode(DType dtype, uint64_t bits) {
  if (dtype == f64) return std::bit_cast<double>(bits);
  if (dtype == f32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (dtype == DType::i64) return static_cast<double>(static_cast<int64_t>(bits));
  if (dtype == DType::i32) return static_cast<int32_t>(bits);
  if (dtype == i8) return static_cast<int8_t>(bits);
  if (dtype == u8 || dtype == boolean) return static_cast<uint8_t>(bits);
  const Format f = format_of(dtype);
  const uint64_t size = bits & ~f.sign(), one = uint64_t{1} << f.mantissa;
  const int exponent = static_cast<int>(size >> f.mantissa);
  const auto digits = static_cast<double>((size % one) + (exponent > 0 ? one : 0));
  const double value = size > f.infinity() ? NAN
                       : size == f.infinity()
                           ? INFINITY
                           : std::ldexp(digits, std::max(exponent, 1) - f.bias - f.mantissa);
  return (bits & f.sign()) != 0 ? -value : value;
}

uint64_t encode(DType dtype, double value) {
  if (dtype == f64) return std::bit_cast<uint64_t>(value);
  if (dtype == f32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  if (runtime::is_integer(dtype)) return static_cast<int64_t>(value);
  const Format f = format_of(dtype);
  const uint64_t sign = std::signbit(value) ? f.sign() : 0;
  if (!std::isfinite(value))
    return sign | f.infinity() | (std::isnan(value) ? 1 << (f.mantissa - 1) : 0);
  const int exponent = value == 0 ? 1 : std::max(std::ilogb(value) + f.bias, 1);
  const auto digits = static_cast<uint64_t>(
      std::nearbyint(std::ldexp(std::abs(value), f.mantissa + f.bias - exponent)));
  return sign |
         std::min((static_cast<uint64_t>(exponent - 1) << f.mantissa) + digits, f.infinity());
}

Values random_values(const Shape& shape, DType dtype, std::mt19937& rng, double mean) {
  Values values(shape, dtype);
  std::normal_distribution<double> normal(mean);
  for (double& value : values.data) value = rounded(dtype, normal(rng));
  return values;
}

std::string mismatch(const Values& got, const Values& expected) {
  if (got.shape != expected.shape) return "the shapes differ";
  const double rounding = got.dtype == f16 ? 0x1p-11 : got.dtype == bf16 ? 0x1p-8 : 0;
  const double arithmetic = got.dtype == f64 ? 1e-13 : runtime::is_integer(got.dtype) ? 0 : 1e-6;
  // A subnormal is rounded to a fixed step, and a matrix unit flushes it.
  const double step = got.dtype == f16 ? 0x1p-25 : got.dtype == bf16 ? 0x1p-126 : 0x1p-149;
  for (int64_t i = 0; i < got.size(); ++i) {
    const double a = got[i], b = expected[i];
    const double terms = expected.magnitude.empty() ? 0 : expected.magnitude[i];
    const double error = (arithmetic * std::max(std::abs(b), std::isfinite(terms) ? terms : 0)) +
                         (expected.leeway.empty() ? 0 : expected.leeway[i]);
    const double allowed = (rounding * (std::abs(b) + error)) + error + step;
    const bool right =
        std::isfinite(b) ? std::abs(a - b) <= allowed : a == b || (std::isnan(a) && std::isnan(b));
    if (!right) return fmt::format("element {} is {}, expected {}", i, a, b);
  }
  return "";
}

}  // namespace halyard::test
