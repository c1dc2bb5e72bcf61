// Tensors that are whole numbers times a scale.
#pragma once

#include "dsl/graph/internal/node.h"

namespace halyard::graph::internal {

// (codes - zero) * scale. All three have the tensor's shape, and the codes have 8 bits.
struct Quantized {
  Value codes, scale, zero;
  bool allows_int8 = false;  // that the other operand of a product be rounded to 8 bits
};

// If this is a view of what DequantizeLinear gives.
std::optional<Quantized> as_quantized(const Value& value);
Value dequantized(const Quantized& parts, DType dtype);

// a @ b as a scaled product of their codes, if both are quantized and their scales allow it.
std::optional<Value> product_of_codes(const Value& a, const Value& b);

// (a - a_zero) @ (b - b_zero) in i32. A zero point is a scalar, or has a value for each row of a or
// each column of b.
Value integer_product(const Value& a, const Value& b, const Value& a_zero, const Value& b_zero);

}  // namespace halyard::graph::internal
