// The 16-bit conversions, exhaustively, and the sines of dsl/math.h.
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <numbers>

#include "tests/support/elementwise.h"

namespace halyard::test::numerics_test {
namespace {

Expr unchanged(const Expr& x, const Expr&, const Expr&) { return x; }
Expr times(const Expr& x, const Expr&, const Expr& one) { return x * one; }

class Conversion : public testing::TestWithParam<std::tuple<std::string, DType>> {
 protected:
  void SetUp() override { SKIP_WITHOUT(machine); }

  const std::string machine = std::get<0>(GetParam());
  const DType dtype = std::get<1>(GetParam());
};

TEST_P(Conversion, WidensEveryValueExactly) {
  std::vector<uint16_t> all(65536);
  std::iota(all.begin(), all.end(), 0);
  const auto wide = Elementwise(machine, dtype, f32, unchanged).apply<float>(all, all);
  for (const uint16_t bits : all) {
    const auto expected = static_cast<float>(decode(dtype, bits));
    ASSERT_TRUE(std::isnan(expected)
                    ? std::isnan(wide[bits])
                    : std::bit_cast<uint32_t>(wide[bits]) == std::bit_cast<uint32_t>(expected))
        << bits;
  }
}

TEST_P(Conversion, RoundsEveryValueAndEveryTieToNearestEven) {
  std::vector<float> values;
  for (uint32_t bits = 0; bits < 65536; ++bits) {
    const double value = decode(dtype, bits), next = decode(dtype, bits + 1);
    // Past the largest number, the tie is where the next would be.
    const auto tie = static_cast<float>(
        std::isinf(next) ? value + ((value - decode(dtype, bits - 1)) / 2) : (value + next) / 2);
    values.insert(values.end(), {static_cast<float>(value), tie, std::nextafter(tie, 0.0f),
                                 std::nextafter(tie, 2 * tie)});
    // Every exponent of f32, and NaNs whose payload is all in the bits that are dropped.
    for (const uint32_t low : {0x0001, 0xffff})
      values.push_back(std::bit_cast<float>((bits << 16) | low));
  }
  // The result of arithmetic takes a shorter way.
  for (const auto& f : {unchanged, times}) {
    const auto narrow = Elementwise(machine, f32, dtype, f).apply<uint16_t>(values, values);
    for (size_t i = 0; i < values.size(); ++i) {
      ASSERT_TRUE(std::isnan(values[i]) ? std::isnan(decode(dtype, narrow[i]))
                                        : narrow[i] == encode(dtype, values[i]))
          << std::hex << std::bit_cast<uint32_t>(values[i]) << " became " << narrow[i];
    }
  }
}

INSTANTIATE_TEST_SUITE_P(All, Conversion,
                         testing::Combine(testing::Values("baseline", "avx2", "avx512", "cuda",
                                                          "opencl"),
                                          testing::Values(f16, bf16)),
                         [](const auto& test) {
                           return std::get<0>(test.param) + "_" +
                                  runtime::info(std::get<1>(test.param)).name;
                         });

TEST(Formats, TheTestsOwnAgreeWithKnownValues) {
  EXPECT_EQ(decode(f16, 0x7bff), 65504);
  EXPECT_EQ(decode(f16, 0x8001), -0x1p-24);
  EXPECT_EQ(decode(bf16, 0x4049), 3.140625);
  EXPECT_EQ(encode(f16, 65520), 0x7c00);
  EXPECT_EQ(encode(f16, 1 + 0x1p-11), 0x3c00);
  EXPECT_EQ(encode(bf16, 1 + (3 * 0x1p-8)), 0x3f82);
}

TEST(Math, SineAndCosineOfTurnsAreWithinTheirBound) {
  std::vector<float> turns;
  for (int i = -50000; i <= 50000; ++i) turns.push_back(static_cast<float>(i) / 100000);
  const Elementwise kernel("", f32, f32, [](const Expr& x, const Expr&, const Expr& choice) {
    return select(choice == 0, sin_turns(x), cos_turns(x));
  });
  const auto sine = kernel.apply<float>(turns, turns, 0),
             cosine = kernel.apply<float>(turns, turns, 1);
  for (size_t i = 0; i < turns.size(); ++i) {
    ASSERT_NEAR(sine[i], std::sin(2 * std::numbers::pi * turns[i]), 2e-7) << turns[i];
    ASSERT_NEAR(cosine[i], std::cos(2 * std::numbers::pi * turns[i]), 2e-7) << turns[i];
  }
  EXPECT_EQ(sine[50000], 0);
  EXPECT_EQ(cosine[50000], 1);
}

}  // namespace
}  // namespace halyard::test::numerics_test
