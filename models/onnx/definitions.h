// What the definitions of ONNX's operators share. https://onnx.ai/onnx/operators
#pragma once

#include "base/numbers.h"
#include "base/text.h"
#include "dsl/graph/internal/operation.h"

namespace halyard::graph::internal {

// A scalar of the same type.
inline Value number_like(const Value& x, double number) {
  return constant(x.dtype(), {}, {number});
}

inline Value add(const Value& a, const Value& b) { return compute("Add", {a, b}); }
inline Value mul(const Value& a, const Value& b) { return compute("Mul", {a, b}); }
inline Value mul(const Value& a, double b) { return b == 1 ? a : mul(a, number_like(a, b)); }

// One of ONNX's operators rounds once. So one that takes several nodes widens its 16-bit inputs,
// and casts its result back.
inline Value widened(const Value& x) {
  return runtime::bytes_of(x.dtype()) == 2 ? unbroadcast(x).cast(f32).broadcast(x.shape()) : x;
}

// Whole numbers are computed in 64 bits. This keeps those bits that one of ONNX's types has, and
// leaves any other value as it is.
Value wrapped(const Value& x, int type);
bool is_whole_type(int type);

// Each throws, unless it is so.
void expect_one_type(const std::vector<Value>& values);
void expect_real(const Value& x);
void expect_rank(const std::string& name, const Value& x, int least, int most);

// With an axis of one element at this place in the result.
Value unsqueezed(const Value& x, int axis);
// The axes from `first` on, as one.
Value flattened(const Value& x, int first);
// Along an axis: a a b b if `each`, and otherwise a b a b.
Value repeated(const Value& x, int axis, int64_t times, bool each);
// 1 where the column is at most the row plus `diagonal`, and 0 elsewhere.
Value lower_triangle(int64_t rows, int64_t cols, int64_t diagonal);

}  // namespace halyard::graph::internal
