#pragma once

#include "runtime/signature.h"

namespace halyard {

// How a tensor's elements are stored.
using DType = runtime::Element;
inline constexpr DType f32 = DType::f32;
inline constexpr DType f16 = DType::f16;
inline constexpr DType bf16 = DType::bf16;
inline constexpr DType f64 = DType::f64;
// For a graph's indices, and i64 for the fixed type of an output too.
inline constexpr DType i32 = DType::i32;
inline constexpr DType i64 = DType::i64;

}  // namespace halyard
