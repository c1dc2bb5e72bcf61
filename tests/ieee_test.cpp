// What an algorithm can compute with, at every kind of float. docs/dsl.md has the same bounds.
#include <gmock/gmock.h>

#include <bit>
#include <cfloat>
#include <cmath>

#include "dsl/internal/codegen/elementary.h"
#include "tests/support/elementwise.h"
#include "tests/support/library.h"

namespace halyard::test::ieee_test {
namespace {

struct Function {
  std::string name;
  std::function<Expr(const Expr&, const Expr&)> computed;
  std::function<double(double, double)> exact;
  // The bound is the first, plus the second for each unit of |x|, plus the third for each of x^2.
  std::array<double, 3> ulps;
};

#define OF(computed, exact, ...)                                             \
  Function {                                                                 \
    #computed,                                                               \
        []([[maybe_unused]] const Expr& x, [[maybe_unused]] const Expr& z) { \
          return Halide::cast<float>(computed);                              \
        },                                                                   \
        []([[maybe_unused]] double x, [[maybe_unused]] double z) {           \
          return static_cast<double>(exact);                                 \
        },                                                                   \
    {                                                                        \
      __VA_ARGS__                                                            \
    }                                                                        \
  }
#define AS_IN_C(expression, ulps) OF(expression, expression, ulps)

double nan_or(double x, double z, double value) {
  return std::isnan(x) || std::isnan(z) ? NAN : value;
}

double python_mod(double x, double z) {
  const double rest = std::fmod(x, z);
  return rest != 0 && (rest < 0) != (z < 0) ? rest + z : rest;
}

std::vector<Function> functions() {
  using std::abs;
  return {AS_IN_C(x < z, 0), AS_IN_C(x <= z, 0), AS_IN_C(x > z, 0), AS_IN_C(x >= z, 0),
          AS_IN_C(x == z, 0), AS_IN_C(x != z, 0), AS_IN_C(x >= 0, 0), AS_IN_C(!(x < z), 0),
          OF(is_nan(x), std::isnan(x), 0), OF(is_inf(x), std::isinf(x), 0),
          OF(is_finite(x), std::isfinite(x), 0), OF(Halide::cast<bool>(x), x != 0, 0),
          OF(Halide::cast<int>(x),
             std::isnan(x) ? 0 : static_cast<int>(std::clamp(x, -0x1p31, 0x1p31 - 1)), 0.5),
          OF(min(x, z), nan_or(x, z, std::min(x, z)), 0),
          OF(max(x, z), nan_or(x, z, std::max(x, z)), 0),
          OF(clamp(x, -1, 2), std::clamp(x, -1.0, 2.0), 0), AS_IN_C(-x, 0), AS_IN_C(abs(x), 0),
          AS_IN_C(floor(x), 0), AS_IN_C(ceil(x), 0), AS_IN_C(trunc(x), 0),
          OF(round(x), std::nearbyint(x), 0), AS_IN_C(x * 0, 0), AS_IN_C(x + z, 0.5),
          AS_IN_C(x - z, 0.5), AS_IN_C(x * z, 0.5), AS_IN_C(x / z, 0.5), AS_IN_C(x / 3, 0.5),
          OF(x % z, python_mod(x, z), 0.5), OF(absd(x, z), abs(x - z), 0.5), AS_IN_C(sqrt(x), 0.5),
          OF(rsqrt(x), 1 / std::sqrt(x), 1.5), AS_IN_C(hypot(x, z), 2), AS_IN_C(exp(x), 1.5),
          AS_IN_C(log(x), 1.5), OF(internal::expm1_f32(x), std::expm1(x), 5),
          OF(log1p(x), std::log1p(x), 3), AS_IN_C(erf(x), 5),
          OF(sigmoid(x), 1 / (1 + std::exp(-x)), 4, 1.5),
          OF(hyperbolic_tangent(x), std::tanh(x), 5),
          OF(exp_nonpositive(-abs(x)), std::exp(-abs(x)), 2, 1.5),
          OF(exp2_nonpositive(-abs(x)), std::exp2(-abs(x)), 2),
          OF(exp2_whole(floor(-abs(x))), std::exp2(std::floor(-abs(x))), 0.5),
          OF(normal_cdf(x), std::erfc(-x / std::sqrt(2)) / 2, 8, 0, 1.5),
          // To Halide, an int as the exponent means these products.
          OF(pow(x, -2), 1.0 / static_cast<float>(x * x), 0.5),
          OF(pow(x, 3), static_cast<float>(x * x) * x, 0.5),
          // The C library's or the device's, within what OpenCL requires.
          AS_IN_C(pow(x, z), 16), AS_IN_C(pow(x, -2.0f), 16), AS_IN_C(sin(x), 4),
          AS_IN_C(cos(x), 4), AS_IN_C(tan(x), 5), AS_IN_C(asin(x), 4), AS_IN_C(acos(x), 4),
          AS_IN_C(atan(x), 5), AS_IN_C(atan2(x, z), 6), AS_IN_C(sinh(x), 4), AS_IN_C(cosh(x), 4),
          AS_IN_C(tanh(x), 5), AS_IN_C(asinh(x), 4), AS_IN_C(acosh(x), 4), AS_IN_C(atanh(x), 5)};
}

// Every pair of special values; and then every f16 and a sweep of f32, each beside another.
std::array<std::vector<float>, 2> operands() {
  std::vector<float> specials, x, z;
  for (const float size : {0.0f, 0x1p-149f, 0x1p-127f, FLT_MIN, 0.5f, 1.0f, 2.0f, 3.0f, 88.7f,
                           103.9f, 0x1p31f, FLT_MAX, INFINITY, NAN})
    specials.insert(specials.end(), {size, -size});
  for (const float a : specials) {
    for (const float b : specials) x.push_back(a), z.push_back(b);
  }
  for (uint32_t i = 0; i < 65536; ++i) {
    x.insert(x.end(), {static_cast<float>(decode(f16, i)), std::bit_cast<float>(i * 65537)});
    z.insert(z.end(), {static_cast<float>(decode(f16, i * 40503 % 65536)),
                       std::bit_cast<float>(i * 2654435761U)});
  }
  // A signalling NaN is not what arithmetic gives, and pow() tells the two apart.
  for (auto* values : {&x, &z})
    std::ranges::replace_if(*values, [](float v) { return std::isnan(v); }, NAN);
  return {x, z};
}

// An infinity counts as the float after the largest.
double error_in_ulps(float got, double exact) {
  if (std::isnan(got) || std::isnan(exact))
    return std::isnan(got) && std::isnan(exact) ? 0 : INFINITY;
  if (std::isinf(exact)) return got == exact ? 0 : INFINITY;
  const auto limited = [](double v) { return std::clamp(v, -0x1p128, 0x1p128); };
  const int exponent = exact == 0 ? -126 : std::clamp(std::ilogb(exact), -126, 127);
  return std::ldexp(std::abs(limited(got) - limited(exact)), 23 - exponent);
}

class Ieee : public testing::TestWithParam<std::string> {
  void SetUp() override { SKIP_WITHOUT(GetParam()); }
};

TEST_P(Ieee, EveryFunctionIsWithinItsBound) {
  const std::vector<Function> all = functions();
  const Elementwise kernel(GetParam(), f32, f32,
                           [&](const Expr& x, const Expr& z, const Expr& choice) {
                             Expr result = 0.0f;
                             for (int k = 0; k < std::ssize(all); ++k)
                               result = branch(choice == k, all[k].computed(x, z), result);
                             return result;
                           });
  const auto [x, z] = operands();
  for (int k = 0; k < std::ssize(all); ++k) {
    const Function& f = all[k];
    const std::vector<float> y = kernel.apply<float>(x, z, k);
    double most = 0;
    size_t at = 0;
    for (size_t i = 0; i < y.size(); ++i) {
      const double exact = f.exact(x[i], z[i]), size = std::min(128.0f, std::abs(x[i]));
      const bool keeps_sign = x[i] != 0 || exact != 0 ||
                              std::signbit(y[i]) == std::signbit(exact) ||
                              f.name.starts_with("m") || f.name == "x % z";
      const double excess = (keeps_sign ? error_in_ulps(y[i], exact) : INFINITY) -
                            (f.ulps[1] * size) - (f.ulps[2] * size * size);
      if (excess > most) most = excess, at = i;
    }
    EXPECT_LE(most, f.ulps[0]) << f.name << " is " << y[at] << " for x = " << x[at]
                               << ", z = " << z[at];
  }
}

INSTANTIATE_TEST_SUITE_P(All, Ieee, testing::Values("baseline", "avx2", "avx512", "cuda", "opencl"),
                         [](const auto& test) { return test.param; });

class LongSums : public testing::TestWithParam<Backend> {
  void SetUp() override { SKIP_WITHOUT(GetParam()); }
};

TEST_P(LongSums, TheMeanOfSixteenMillionEqualValuesIsThatValue) {
  const Backend backend = GetParam();
  const Library& library =
      Library::of("mean", backend == Backend::cpu ? best_config(f32) : gpu_config(backend, f32));
  // A simulator would take minutes.
  const int64_t count =
      backend == Backend::cuda && getenv("HALYARD_TEST_ALL") == nullptr ? 1 << 20 : 1 << 24;
  for (const Shape& shape : {Shape{count}, {count / 2, 2}}) {
    const Arguments arguments = library.prepare(
        {"mean", {{"x", Values(shape, f32, std::vector<double>(count, 0.1f))}}, {{"dim", 0}}});
    ASSERT_EQ(library.run(arguments), HALYARD_OK) << library.last_error();
    EXPECT_THAT(arguments.tensors.at("y")->values().data,
                testing::Each(testing::DoubleNear(0.1f, 1e-6)));
  }
}

INSTANTIATE_TEST_SUITE_P(All, LongSums,
                         testing::Values(Backend::cpu, Backend::cuda, Backend::opencl),
                         [](const auto& test) { return runtime::info(test.param).name; });

}  // namespace
}  // namespace halyard::test::ieee_test
