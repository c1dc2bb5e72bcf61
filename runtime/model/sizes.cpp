#include "runtime/model/sizes.h"

#include <algorithm>
#include <bit>

namespace halyard::runtime {
namespace {

template <class T>
int64_t saturate(T n) {
  return static_cast<int64_t>(std::clamp<T>(n, -kHugeSize, kHugeSize));
}

int64_t bits_of(float real) { return std::bit_cast<uint32_t>(real); }

}  // namespace

float as_real(int64_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits)); }

int64_t apply(SizeOp op, int64_t a, int64_t b) {
  const float x = as_real(a), y = as_real(b);
  switch (op) {
    case SizeOp::add: return saturate(__int128_t{a} + b);
    case SizeOp::multiply: return saturate(__int128_t{a} * b);
    case SizeOp::divide:
      a = saturate(a);
      return b == 0 ? 0 : (a / b) - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
    case SizeOp::min: return std::min(a, b);
    case SizeOp::max: return std::max(a, b);
    case SizeOp::to_real: return bits_of(static_cast<float>(a));
    case SizeOp::to_whole: return __builtin_isnan(x) != 0 ? 0 : saturate(x);
    case SizeOp::real_add: return bits_of(x + y);
    case SizeOp::real_subtract: return bits_of(x - y);
    case SizeOp::real_multiply: return bits_of(x * y);
    case SizeOp::real_divide: return bits_of(x / y);
    case SizeOp::real_sqrt: return bits_of(__builtin_sqrtf(x));
    case SizeOp::real_floor: return bits_of(__builtin_floorf(x));
    case SizeOp::real_ceil: return bits_of(__builtin_ceilf(x));
    default: return 0;
  }
}

void evaluate(std::span<const Size> sizes, int64_t* values) {
  for (int64_t* next = values; const Size& size : sizes) {
    if (size.op == SizeOp::constant) *next = size.value;
    if (size.op > SizeOp::symbol) *next = apply(size.op, values[size.a], values[size.b]);
    ++next;
  }
}

}  // namespace halyard::runtime
