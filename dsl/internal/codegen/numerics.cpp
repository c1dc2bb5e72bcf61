#include "dsl/internal/codegen/numerics.h"

#include "base/numbers.h"
#include "dsl/internal/ir/expressions.h"

namespace halyard::internal {
namespace {

namespace ir = Halide::Internal;
using Halide::cast;
using Halide::Expr;
using Halide::reinterpret;

Expr bits_of(const Expr& value) { return reinterpret<int32_t>(value); }
Expr float_of(const Expr& bits) { return reinterpret<float>(bits); }

bool converts_f16(const Halide::Target& target) { return target.has_feature(Halide::Target::F16C); }

// The difference between the exponent biases of f32 and f16, where f32 keeps it.
constexpr int kRebias = (127 - 15) << 23;

Expr widen_f16(const Expr& stored) {
  const Expr size = cast<int32_t>(stored) & 0x7fff;
  const Expr normal = (size << 13) + select(size >= 0x7c00, 2 * kRebias, kRebias);
  const Expr subnormal = bits_of(cast<float>(size) * 0x1p-24f);
  const Expr sign = (cast<uint32_t>(stored) & 0x8000) << 16;
  return float_of(cast<uint32_t>(select(size < 0x0400, subnormal, normal)) | sign);
}

Expr narrow_f16(const Expr& value) {
  // Halide's bounds take a cast to int32 never to overflow, so the sign comes off before that.
  const Expr bits = reinterpret<uint32_t>(value), size = cast<int32_t>(bits & Expr(0x7fffffffU));
  // Beside a half, the spacing of f32 is that of f16's subnormals, so the addition rounds.
  const Expr subnormal = bits_of(float_of(size) + 0.5f) - 0x3f000000;
  const Expr normal = (size - kRebias + 0xfff + ((size >> 13) & 1)) >> 13;
  const Expr rounded =
      select(size > 0x7f800000, 0x7e00, size < 0x38800000, subnormal, min(normal, 0x7c00));
  return cast<uint16_t>(rounded | (cast<int32_t>(bits >> 16) & 0x8000));
}

// The NaN that arithmetic gives is quiet, so its upper half is a NaN too.
bool is_arithmetic(const Expr& e) {
  if (const auto* constant = e.as<ir::FloatImm>()) return !std::isnan(constant->value);
  if (const auto* choice = e.as<ir::Select>())
    return is_arithmetic(choice->true_value) && is_arithmetic(choice->false_value);
  if (const auto* branch = ir::Call::as_intrinsic(e, {ir::Call::if_then_else}))
    return std::all_of(branch->args.begin() + 1, branch->args.end(), is_arithmetic);
  const auto of_variables = [](const auto* op) {
    return op != nullptr && !ir::is_const(op->a) && !ir::is_const(op->b);
  };
  return of_variables(e.as<ir::Add>()) || of_variables(e.as<ir::Sub>()) ||
         of_variables(e.as<ir::Mul>());
}

// In 16-bit lanes, of which a vector has twice as many.
Expr narrow_bf16(const Expr& value) {
  const Expr bits = reinterpret<uint32_t>(value);
  const Expr high = cast<uint16_t>(bits >> 16), low = cast<uint16_t>(bits);
  // Only a NaN has nothing above it: saturating keeps 0x7fff, and max keeps 0xffff.
  const Expr above =
      reinterpret<uint16_t>(Halide::saturating_add(reinterpret<int16_t>(high), cast<int16_t>(1)));
  const Expr rounded = max(high, select((low | (high & 1)) > 0x8000, above, high));
  return is_arithmetic(value) ? rounded : select(is_nan(value), high | 0x40, rounded);
}

}  // namespace

Halide::Type storage_type(DType dtype) {
  const int bits = 8 * runtime::bytes_of(dtype);
  if (is_integer(dtype)) return is_unsigned(dtype) ? Halide::UInt(bits) : Halide::Int(bits);
  return bits == 16 ? Halide::UInt(16) : Halide::Float(bits);
}

Expr index_from_words(const Expr& low, const Expr& high, const Expr& wide) {
  const Expr both =
      (cast<uint64_t>(cast<uint32_t>(high)) << 32) | cast<uint64_t>(cast<uint32_t>(low));
  return select(wide != 0, reinterpret<int64_t>(both), cast<int64_t>(low));
}

// Knuth's, which holds whichever is the larger.
std::array<Expr, 2> two_sum(const Expr& a, const Expr& b) {
  const Expr sum = a + b, from_b = sum - a, error = (a - (sum - from_b)) + (b - from_b);
  return {ir::strictify_float(sum),
          ir::strictify_float(select(abs(error) < a.type().max(), error, ir::make_zero(a.type())))};
}

Expr widen(DType dtype, const Expr& stored, const Halide::Target& target) {
  if (dtype == bf16) return float_of(cast<uint32_t>(stored) << 16);
  if (dtype != f16) return stored;
  return converts_f16(target) ? cast<float>(reinterpret(Halide::Float(16), stored))
                              : widen_f16(stored);
}

Expr mark_f16_bits(const Expr& bits) {
  return ir::Call::make(Halide::Float(32), kF16Bits, {bits}, ir::Call::PureExtern);
}

Expr widen_marked(const Expr& e, const Halide::Target& target) {
  return rewrite(e, [&](const Expr& node) {
    const auto* call = node.as<ir::Call>();
    return call != nullptr && call->name == kF16Bits ? widen(f16, call->args[0], target) : node;
  });
}

Expr narrow(DType dtype, const Expr& value, const Halide::Target& target) {
  if (bytes_of(dtype) == 8 || is_integer(dtype)) return cast(storage_type(dtype), value);
  Expr single = cast<float>(value);
  // Halide never picks this instruction, but has a function of its name for long vectors.
  if (dtype == bf16 && target.has_feature(kRoundsToBf16))
    return ir::Call::make(Halide::UInt(16), "vcvtne2ps2bf16", {single}, ir::Call::PureExtern);
  if (dtype == bf16) return narrow_bf16(single);
  if (dtype != f16) return single;
  return converts_f16(target) ? reinterpret<uint16_t>(cast(Halide::Float(16), single))
                              : narrow_f16(single);
}

}  // namespace halyard::internal
