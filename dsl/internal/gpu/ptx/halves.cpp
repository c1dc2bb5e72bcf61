// Conversions to and from floats of 16 bits, and from the codes of quantized weights.
#include <bit>

#include "base/text.h"
#include "dsl/internal/gpu/primitives.h"
#include "dsl/internal/gpu/ptx/evaluator.h"
#include "dsl/internal/ir/encoded.h"

namespace halyard::internal::gpu::ptx {

std::optional<Value> Evaluator::call_on_halves(const ir::Call* op) {
  const auto type_after = [&](const std::string& prefix) { return op->name.substr(prefix.size()); };
  if (op->name == kCode) {
    const Value both = scalar(op->args[0]), half = scalar(op->args[1]);
    const int bits = as_constant(op->args[2]).value_or(0),
              lowest = as_constant(op->args[3]).value_or(0);
    return widen_code({both, half, bits, lowest});
  }
  if (op->name.starts_with(kWiden))
    return widen(type_after(kWiden), scalar(op->args[0]), as_constant(op->args[1]).value_or(0));
  if (op->name.starts_with(kNarrow))
    return narrow(type_after(kNarrow), scalar(op->args[0]), {Halide::Float(32), {}});
  if (!op->name.starts_with(kNarrowPair)) return {};
  const Value low = scalar(op->args[0]);
  return narrow(type_after(kNarrowPair), low, scalar(op->args[1]));
}

Value Evaluator::widen(const std::string& type, const Value& bits, int half) {
  const std::string own = list({bits});
  return results(
      Halide::Float(32),
      type == "f16"
          ? fmt::format("{{ .reg .b16 h0, h1; mov.b32 {{h0, h1}}, {}; cvt.f32.f16 $0, h{}; }}", own,
                        half)
      : half == 0 ? fmt::format("shl.b32 $0, {}, 16;", own)
                  : fmt::format("and.b32 $0, {}, 0xffff0000;", own),
      Assembler::Moves::freely)[0];
}

// These bits of a word, and those of a constant.
Value Evaluator::inserted(const Value& source, int64_t mask, int64_t others) {
  constexpr int kAndOr = 0xea;
  return math.apply(kWord, "lop3.b32", {source, word(mask), word(others), word(kAndOr)});
}

// It becomes the low digits of a power of two, which is then subtracted. A conversion is slower.
Value Evaluator::widen_code(const Code& code) {
  constexpr int kDigits = 23;
  const Type type = Halide::Float(32);
  const bool stays = code.half.is_constant() && code.bits + (16 * code.half.constant) <= kDigits;
  const int place = stays ? 16 * static_cast<int>(code.half.constant) : 0;
  const Value source =
      stays ? code.word
            : math.apply(kWord, "shr.u32", {code.word, math.add(word(0), code.half, 16)});
  const float power = std::ldexp(1.0f, kDigits - place);
  const Value value =
      math.apply(type, "sub.rn.f32",
                 {inserted(source, ((1 << code.bits) - 1) << place, std::bit_cast<int32_t>(power)),
                  Arithmetic::constant(
                      type, std::bit_cast<int32_t>(power - static_cast<float>(code.lowest)))});
  codes_.insert_or_assign(math.register_of(value), code);
  return value;
}

// The same for both halves at once, if they are the two codes of one word.
std::optional<Value> Evaluator::narrow_codes(const std::string& type, const Value& low,
                                             const Value& high) {
  if (low.is_constant() || high.is_constant() || (type == "bf16" && capability_ < 80)) return {};
  const auto first = codes_.find(math.register_of(low)),
             second = codes_.find(math.register_of(high));
  if (first == codes_.end() || second == codes_.end()) return {};
  const Code& code = first->second;
  const int digits = type == "f16" ? 10 : 7;
  const Value one = Arithmetic::constant(code.half.type, 1);
  if (code.half != Value{one.type, {}} ||
      second->second != Code{code.word, one, code.bits, code.lowest} || code.bits > digits ||
      code.lowest > 0 || code.lowest < -(1 << digits))
    return {};
  const auto twice = [&](int number) {
    const Value x =
        Arithmetic::constant(low.type, std::bit_cast<int32_t>(static_cast<float>(number)));
    return narrow(type, x, x);
  };
  const Value biased =
      inserted(code.word, int64_t{0x10001} * ((1 << code.bits) - 1), twice(1 << digits).constant);
  const std::array operands = {list({biased}), list({twice(1)}),
                               list({twice(code.lowest - (1 << digits))})};
  return results(kWord, fmt::format("fma.rn.{}x2 $0, {};", type, fmt::join(operands, ", ")),
                 Assembler::Moves::freely)[0];
}

// Both as one word.
Value Evaluator::narrow(const std::string& type, const Value& low, const Value& high) {
  const auto emit = [&](const std::string& text) {
    return results(kWord, text, Assembler::Moves::freely)[0];
  };
  if (low.is_constant() && high.is_constant()) {
    const auto bits = [&](const Value& x) {
      const auto value = std::bit_cast<float>(static_cast<uint32_t>(x.constant));
      return type == "f16" ? Halide::float16_t(value).to_bits()
                           : Halide::bfloat16_t(value).to_bits();
    };
    return word(bits(low) + (int64_t{bits(high)} << 16));
  }
  if (const std::optional<Value> codes = narrow_codes(type, low, high)) return *codes;
  const std::string first = list({low}), second = list({high});
  if (capability_ >= 80)
    return emit(fmt::format("cvt.rn.{}x2.f32 $0, {}, {};", type, second, first));
  if (type == "f16") {
    return emit(
        fmt::format("{{ .reg .b16 h0, h1; cvt.rn.f16.f32 h0, {}; cvt.rn.f16.f32 h1, {}; mov.b32 "
                    "$0, {{h0, h1}}; }}",
                    first, second));
  }
  const auto rounded = [&](const Value& x) {
    const Value bits = Arithmetic::in(kWord, math.register_of(x)),
                odd = math.mask(math.shift_right(bits, 16), 1);
    return math.select(math.compare("nan", x, x), word(0x7fffffff),
                       math.add(math.add(bits, odd), word(0x7fff)));
  };
  return math.apply(kWord, "prmt.b32", {rounded(low), rounded(high), word(0x7632)});
}

}  // namespace halyard::internal::gpu::ptx
