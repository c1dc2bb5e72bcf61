// 16-bit floats travel as uint16, through these conversions. Halide's own lose NaN, and its 16-bit
// float types do not reach every GPU back end.
#pragma once

#include <Halide.h>

#include "dsl/dtype.h"

namespace halyard::internal {

Halide::Type storage_type(DType dtype);

// An element of an index tensor. Unless it is `wide`, it is the low word alone.
Halide::Expr index_from_words(const Halide::Expr& low, const Halide::Expr& high,
                              const Halide::Expr& wide);

// Exact, to f32; f64 stays as it is.
Halide::Expr widen(DType dtype, const Halide::Expr& stored, const Halide::Target& target);

// For a definition, which knows no target: an f16's bits as an f32. widen_marked() lowers it.
inline const std::string kF16Bits = "halyard_f16_bits";
Halide::Expr mark_f16_bits(const Halide::Expr& bits);
Halide::Expr widen_marked(const Halide::Expr& e, const Halide::Target& target);

// Rounds to nearest, ties to even. Keeps subnormals, infinities and NaN.
Halide::Expr narrow(DType dtype, const Halide::Expr& value, const Halide::Target& target);

// The rounded sum, and what the rounding lost. That is 0 if the sum is not finite.
std::array<Halide::Expr, 2> two_sum(const Halide::Expr& a, const Halide::Expr& b);

// With this feature, narrow() leaves bf16 to an instruction, which gives zero for a subnormal.
constexpr auto kRoundsToBf16 = Halide::Target::AVX512_SapphireRapids;

}  // namespace halyard::internal
