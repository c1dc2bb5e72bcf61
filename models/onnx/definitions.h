// What the definitions of ONNX's operators share. https://onnx.ai/onnx/operators
#pragma once

#include "base/numbers.h"
#include "base/text.h"
#include "dsl/graph/internal/constants.h"
#include "dsl/graph/internal/operation.h"
#include "dsl/graph/internal/primitives.h"

namespace halyard::graph::internal {

// The type that ONNX gives this number. Throws if a graph has no such type.
DType from_onnx(int64_t type);

// A scalar of the same type.
inline Value number_like(const Value& x, double number) {
  return constant(x.dtype(), {}, {number});
}
inline Value size_like(const Value& x, const Dim& size) { return size_value(size, x.dtype()); }

inline Value add(const Value& a, const Value& b) { return compute("Add", {a, b}); }
inline Value sub(const Value& a, const Value& b) { return compute("Sub", {a, b}); }
inline Value mul(const Value& a, const Value& b) { return compute("Mul", {a, b}); }
inline Value mul(const Value& a, double b) { return b == 1 ? a : mul(a, number_like(a, b)); }
inline Value div(const Value& a, const Value& b) { return compute("Div", {a, b}); }
inline Value less(const Value& a, const Value& b) { return compute("Less", {a, b}); }
inline Value equal(const Value& a, const Value& b) { return compute("Equal", {a, b}); }
inline Value between(const Value& x, const Value& low, const Value& high) {
  return compute("Min", {compute("Max", {x, low}), high});
}
Value where(const Value& condition, const Value& then, const Value& otherwise);

// One of ONNX's operators rounds once. So one that takes several nodes widens its 16-bit inputs,
// and casts its result back.
inline Value widened(const Value& x) {
  return x.dtype() == f16 || x.dtype() == bf16 ? x.cast(f32) : x;
}
// The same, but a constant is computed with in f64.
inline Value widest(const Value& x) {
  return x.is_constant() && !is_integer(x.dtype()) ? x.cast(f64) : widened(x);
}

// Whether Halyard's operators take this type, and there is something to compute on each run.
// Otherwise a definition spells its operator out in primitives.
bool has_kernels(const std::vector<Value>& inputs);

// Each throws, unless it is so.
void expect_one_type(const std::vector<Value>& values);
void expect_real(const Value& x);
void expect_rank(const std::string& name, const Value& x, int least, int most);
void expect_shape(const std::string& name, const Value& x, const Dims& shape);

// The numbers from `first` up to, but not including, `end`.
Shape axes_between(int first, int end);
// The sizes of those axes.
Dims dims_between(const Value& x, int first, int end);
Dims operator+(Dims a, const Dims& b);

// With an axis of one element at this place in the result.
Value unsqueezed(const Value& x, int axis);
// One element along an axis, which the result lacks.
Value selected(const Value& x, int axis, const Dim& index);
// The axes from `first` on, as one.
Value flattened(const Value& x, int first);
// A vector that lies along one of so many axes.
Value along_axis(const Value& vector, int axis, int rank);
Value reversed(const Value& x, int axis);
// Along an axis: a a b b if `each`, and otherwise a b a b.
Value repeated(const Value& x, int axis, const Dim& times, bool each);
// A negative width cuts elements off.
Value padded(const Value& x, int axis, const Dim& before, const Dim& after, const Value& fill);
// True where the column is at most the row plus `diagonal`.
Value lower_triangle(const Dim& rows, const Dim& cols, const Value& diagonal);

// Of a sum of powers of e, it is computed so as to lose no digits.
Value log_of(const Value& x);

// Each is along the last axis, which it leaves with one element.
Value sum_of(const Value& x);
Value mean_of(const Value& x);
Value max_of(const Value& x);
Value min_of(const Value& x);
// As ONNX's Gather, but that no index counts from the end.
Value taken(const Value& x, int axis, const Value& ids);
Value matmul(const Value& a, const Value& b);

}  // namespace halyard::graph::internal
