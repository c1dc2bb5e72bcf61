#include <bit>

#include "base/text.h"
#include "dsl/internal/gpu/primitives.h"
#include "dsl/internal/gpu/source.h"

namespace halyard::internal::gpu {
namespace {

using Halide::cast;

// Loading and storing halves needs no support for arithmetic on them.
constexpr const char* kOpenclPrelude = R"(#pragma OPENCL FP_CONTRACT OFF
float widen_f16(ushort bits) { return vload_half(0, (const half*)&bits); }
ushort halyard_narrow_f16(float x) {
  ushort bits;
  vstore_half_rte(x, 0, (half*)&bits);
  return isnan(x) ? 0x7fff : bits;
}
ushort halyard_narrow_bf16(float x) {
  return isnan(x) ? 0x7fff : (as_uint(x) + 0x7fff + ((as_uint(x) >> 16) & 1)) >> 16;
}
)";

}  // namespace

Expr to_opencl(const Expr& e) {
  // Halide would print a constant of f64 with the digits of f32.
  if (const auto* constant = e.as<ir::FloatImm>(); constant != nullptr && e.type().bits() == 64)
    return ir::Reinterpret::make(e.type(), Expr(std::bit_cast<uint64_t>(constant->value)));
  if (const ir::Call* op = as_call(e, kWiden)) {
    const Expr bits = half_of(op->args[0], as_constant(op->args[1]).value_or(0));
    return op->name == kWiden + "f16" ? call(e.type(), "widen_f16", {bits})
                                      : Halide::reinterpret<float>(cast<uint32_t>(bits) << 16);
  }
  if (const ir::Call* op = as_multiply_add(e)) return call(e.type(), "fma", op->args);
  if (const ir::Call* op = as_call(e, kNarrowPair)) {
    const auto half = [&](int i) {
      return cast<uint32_t>(
          call(Halide::UInt(16), kNarrow + op->name.substr(kNarrowPair.size()), {op->args[i]}));
    };
    return half(0) | (half(1) << 16);
  }
  return as_call(e, kSharedBase) != nullptr ? Expr(0) : e;
}

std::string finish_opencl(std::string text, bool doubles) {
  // In place, two buffers are one.
  replace_all(text, "*restrict ", "*");
  replace_all(text, "#pragma OPENCL FP_CONTRACT ON\n", kOpenclPrelude);
  // The runtime looks for this at the very start.
  return doubles ? "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n" + text : text;
}

}  // namespace halyard::internal::gpu
