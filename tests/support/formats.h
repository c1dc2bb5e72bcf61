// One GGUF format of each kind that the microkernels tell apart, decoded as ggml's source describes
// it. tests/python/test_quantized.py checks all of the formats against the `gguf` package.
#pragma once

#include <array>

#include "tests/support/problems.h"

namespace halyard::test {

struct GgufFormat {
  const char* name;
  int number;  // as a value of the parameter `format`
  int values, bytes;
  std::vector<int> scales;  // where a block has numbers in f16
  double (*value)(const uint8_t* block, int i);

  // Any bytes but for the scales, which are small and of both signs. `shape` counts values.
  Values random(Shape shape, std::mt19937& rng) const;
  Values decoded(const Values& stored) const;
};

// The operators' own problems are in the first.
extern const std::array<GgufFormat, 5> kGgufFormats;

// For linear_quantized in f32, with an x that rounding to 8 bits leaves as it is.
Problem int8_problem(const GgufFormat& format, int64_t rows, int64_t depth, int64_t cols);

}  // namespace halyard::test
