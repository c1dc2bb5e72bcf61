#pragma once

#include "runtime/signature.h"

namespace halyard {

// How a tensor's elements are stored.
using DType = runtime::Element;
inline constexpr DType f32 = DType::f32;
inline constexpr DType f16 = DType::f16;
inline constexpr DType bf16 = DType::bf16;
inline constexpr DType f64 = DType::f64;
// An input of i64 is declared with Op::indices().
inline constexpr DType i32 = DType::i32;
inline constexpr DType i64 = DType::i64;
inline constexpr DType i8 = DType::i8;
inline constexpr DType u8 = DType::u8;
inline constexpr DType boolean = DType::boolean;
inline constexpr DType i16 = DType::i16;
inline constexpr DType u16 = DType::u16;
// Only a graph has these two.
inline constexpr DType u32 = DType::u32;
inline constexpr DType u64 = DType::u64;

}  // namespace halyard
