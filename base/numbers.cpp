#include "base/numbers.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace halyard::internal {
namespace {

template <class T>
T load(const char* at) {
  T value{};
  std::memcpy(&value, at, sizeof value);
  return value;
}

template <class T>
void store(T value, char* at) {
  std::memcpy(at, &value, sizeof value);
}

template <class T>
T saturated(double value) {
  using Limits = std::numeric_limits<T>;
  if (std::isnan(value)) return 0;
  if (value >= static_cast<double>(Limits::max())) return Limits::max();
  return static_cast<T>(std::max(value, static_cast<double>(Limits::min())));
}

uint16_t to_16_bits(double value, int fraction_bits) {
  const int bias = (1 << (14 - fraction_bits)) - 1, sign = std::signbit(value) ? 0x8000 : 0;
  const int infinity = 0x7fff >> fraction_bits << fraction_bits;
  if (std::isnan(value)) return 0x7fff;
  // A fraction that rounds up to 2 carries into the exponent.
  const int exponent = std::clamp(std::ilogb(value), 1 - bias, bias);
  const double bits = std::nearbyint(std::ldexp(std::abs(value), fraction_bits - exponent)) +
                      ((exponent + bias - 1) << fraction_bits);
  return sign | static_cast<int>(std::min<double>(bits, infinity));
}

}  // namespace

double load_number(DType dtype, const char* at) {
  switch (dtype) {
    case DType::f32: return load<float>(at);
    case DType::f64: return load<double>(at);
    case DType::i32: return load<int32_t>(at);
    case DType::i64: return static_cast<double>(load<int64_t>(at));
    case DType::i8: return load<int8_t>(at);
    case DType::i16: return load<int16_t>(at);
    case DType::u16: return load<uint16_t>(at);
    case DType::u32: return load<uint32_t>(at);
    case DType::u64: return static_cast<double>(load<uint64_t>(at));
    case DType::u8:
    case DType::boolean: return load<uint8_t>(at);
    default: break;
  }
  const uint32_t bits = load<uint16_t>(at);
  if (dtype == bf16) return std::bit_cast<float>(bits << 16);
  const uint32_t sign = bits >> 15 << 31, rest = (bits & 0x7fff) << 13;
  if ((bits & 0x7c00) == 0x7c00) return std::bit_cast<float>(sign | rest | 0x7f800000);
  return std::bit_cast<float>(sign | rest) * 0x1p112;
}

void store_number(DType dtype, double value, char* at) {
  switch (dtype) {
    case DType::f32: return store(static_cast<float>(value), at);
    case DType::f64: return store(value, at);
    case DType::i32: return store(saturated<int32_t>(value), at);
    case DType::i64: return store(saturated<int64_t>(value), at);
    case DType::i8: return store(saturated<int8_t>(value), at);
    case DType::u8: return store(saturated<uint8_t>(value), at);
    case DType::i16: return store(saturated<int16_t>(value), at);
    case DType::u16: return store(saturated<uint16_t>(value), at);
    case DType::u32: return store(saturated<uint32_t>(value), at);
    case DType::u64: return store(saturated<uint64_t>(value), at);
    case DType::boolean: return store(value != 0, at);
    default: return store(to_16_bits(value, dtype == f16 ? 10 : 7), at);
  }
}

}  // namespace halyard::internal
