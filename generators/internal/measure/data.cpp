#include "generators/internal/measure/data.h"

#include <cmath>
#include <cstring>
#include <random>

#include "base/numbers.h"
#include "base/text.h"

namespace halyard::internal {
namespace {

// A prime, so that no two rows are alike.
constexpr size_t kPeriod = 65521;

double rounding_step(DType dtype) {
  return dtype == bf16 ? 0x1p-7 : dtype == f16 ? 0x1p-10 : dtype == f32 ? 0x1p-23 : 0x1p-52;
}

}  // namespace

void fill(const runtime::Call& call, int tensor, std::span<char> memory) {
  const runtime::TensorSpec& spec = call.signature.tensors[tensor];
  if (spec.role == runtime::Role::output) return void(std::ranges::fill(memory, kPoison));
  const DType dtype = call.views[tensor].element;
  const size_t size = bytes_of(dtype), count = memory.size() / size;
  const auto store = [&](size_t i, double value) { store_number(dtype, value, &memory[i * size]); };
  if (spec.type == runtime::kNone) {
    const auto range = static_cast<size_t>(
        spec.high != runtime::kNone ? std::max(call.evaluate(spec.high), 1.0) : 32);
    for (size_t i = 0; i < count; ++i)
      store(i,
            static_cast<double>(spec.offsets != 0 ? i * (range - 1) / std::max<size_t>(count - 1, 1)
                                                  : range - 1 - ((count - 1 - i) % range)));
    return;
  }
  std::mt19937_64 random(tensor);
  for (size_t i = 0; i < std::min(count, kPeriod); ++i) {
    const uint64_t bits = random();
    // Integers are small, so that any two bytes of them are a finite f16 too.
    const double magnitude = is_integer(dtype)
                                 ? static_cast<double>((bits >> 1) % 32)
                                 : std::max(static_cast<double>(bits >> 11) * 0x1p-53, 0x1p-14);
    store(i, bits % 2 == 0 ? magnitude : -magnitude);
  }
  for (size_t i = kPeriod; i < count; i += kPeriod)
    std::memcpy(&memory[i * size], memory.data(), std::min(kPeriod, count - i) * size);
}

std::string difference(DType dtype, std::span<const char> got, std::span<const char> expected,
                       bool exact) {
  if (got.empty() || std::memcmp(got.data(), expected.data(), got.size()) == 0) return "";
  exact |= is_integer(dtype);
  const size_t size = bytes_of(dtype);
  double largest = 0;
  for (size_t at = 0; at < got.size(); at += size) {
    if (const double value = load_number(dtype, &expected[at]); std::isfinite(value))
      largest = std::max(largest, std::abs(value));
  }
  // Sums of some thousand terms, in f32 unless the type is f64.
  const double slack = 128 * rounding_step(dtype == f64 ? f64 : f32) * largest;
  for (size_t at = 0; at < got.size(); at += size) {
    if (std::memcmp(&got[at], &expected[at], size) == 0) continue;
    const double a = load_number(dtype, &got[at]), b = load_number(dtype, &expected[at]);
    if (std::ranges::all_of(got.subspan(at, size), [](char c) { return c == kPoison; }))
      return fmt::format("element {} was not written", at / size);
    const bool close = std::isfinite(b)
                           ? std::abs(a - b) <= (rounding_step(dtype) * std::abs(b)) + slack
                           : std::isnan(a) && std::isnan(b);
    if (exact || !close) return fmt::format("element {} is {}, expected {}", at / size, a, b);
  }
  return "";
}

}  // namespace halyard::internal
