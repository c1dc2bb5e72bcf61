// A model's shape arithmetic, as a list of whole numbers that each follow from earlier ones.
#pragma once

#include <cstdint>
#include <span>

namespace halyard::runtime {

// Results saturate here.
constexpr int64_t kHugeSize = int64_t{1} << 62;

// A real is held as the bits of an f32. Division rounds down, and by 0 gives 0.
enum class SizeOp : int32_t {
  constant,
  symbol,
  add,
  multiply,
  divide,
  min,
  max,
  to_real,
  to_whole,
  real_add,
  real_subtract,
  real_multiply,
  real_divide,
  real_sqrt,
  real_floor,
  real_ceil,
};

// An index into the list.
using SizeId = int32_t;

struct Size {
  SizeOp op;
  SizeId a, b;
  int64_t value;  // of a constant; or a typical one of a symbol
};

int64_t apply(SizeOp op, int64_t a, int64_t b);
float as_real(int64_t bits);

// Leaves the symbols as they are.
void evaluate(std::span<const Size> sizes, int64_t* values);

}  // namespace halyard::runtime
