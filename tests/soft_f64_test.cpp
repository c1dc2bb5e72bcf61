// OpenCL's stand-in for f64, compiled as C++ and compared with the host's arithmetic.
#include "dsl/internal/gpu/soft_f64.h"

#include "tests/support/commands.h"

namespace halyard::test::soft_f64_test {
namespace {

const std::string kBuiltIns = R"(
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdio>
#include <random>
using std::max, std::min, std::pow;
ulong clz(ulong x) { return std::countl_zero(x); }
ulong mul_hi(ulong a, ulong b) { return (unsigned __int128)a * b >> 64; }
uint as_uint(float x) { return std::bit_cast<uint>(x); }
float as_float(uint x) { return std::bit_cast<float>(x); }
)";

// Prints each difference.
const std::string kComparison = R"(
ulong bits(double x) { return std::bit_cast<ulong>(x); }
void compare(double a, double b) {
  const auto check = [&](const char* what, ulong got, double wanted, double ulps = 0) {
    const double apart = max(got, bits(wanted)) - min(got, bits(wanted));
    if (std::isnan(wanted) ? !f64_is_nan(got) : apart > ulps) printf("%s of %a and %a\n", what, a, b);
  };
  const ulong x = bits(a), y = bits(b);
  check("add", f64_add(x, y), a + b);
  check("subtract", f64_subtract(x, y), a - b);
  check("multiply", f64_multiply(x, y), a * b);
  check("divide", f64_divide(x, y), a / b);
  check("less", bits(f64_less(x, y)), a < b);
  check("equal", bits(f64_equal(x, y)), a == b);
  check("round", f64_round(x), std::nearbyint(a));
  check("to_float", bits(f64_to_float(x)), float(a));
  check("from_float", f64_from_float(a), float(a));
  check("from_long", f64_from_long(x), long(x));
  if (std::abs(a) < 0x1p63) check("to_long", bits(f64_to_long(x)), long(a));
  const double power = pow(a, b), growth = std::abs(b * std::log(std::abs(a)));
  check("pow", f64_pow(x, y), power, growth < 746 ? 4 * (1 + growth) : 0);
}
int main() {
  std::vector<double> edges;
  for (double x : {0.0, 0x1p-1074, 0x1p-1022, 0x1p-149, 0x1p-150, 0.5, 1.0, 1 + 0x1p-52, 1.5, 2.0, 2.5, 3.0,
                   0x1p52 + 1, 0x1p53, 0x1.ffffffp127, 0x1.fffffffffffffp1023, HUGE_VAL, std::nan("")})
    edges.insert(edges.end(), {x, -x});
  for (double a : edges) for (double b : edges) compare(a, b);
  std::mt19937_64 random(1);
  for (int i = 0; i < 100000; ++i) {
    const ulong a = random(), near = (a & F64_SIGN) + F64_ONE + (long(random()) >> 8);
    compare(std::bit_cast<double>(a), std::bit_cast<double>(random()));
    compare(std::bit_cast<double>(a), std::bit_cast<double>(a ^ (random() >> i % 64) ^ F64_SIGN));
    compare(std::bit_cast<double>(near), std::bit_cast<double>(F64_ONE + (long(random()) >> 8)));
    compare(std::bit_cast<double>(a >> 11), std::bit_cast<double>(near));
  }
}
)";

using SoftF64 = Commands;

TEST_F(SoftF64, MatchesTheHardware) {
  scratch.write("main.cpp", kBuiltIns + std::string(internal::gpu::kSoftF64) + kComparison);
  EXPECT_EQ(succeed("c++ -std=c++20 -O1 -ffp-contract=off -fsanitize=undefined main.cpp && ./a.out "
                    "2>&1 | head"),
            "");
}

}  // namespace
}  // namespace halyard::test::soft_f64_test
