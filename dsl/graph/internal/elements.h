// How generated kernels hold, load and store the elements of a graph's types.
#pragma once

#include "dsl/graph/internal/node.h"
#include "dsl/op.h"

namespace halyard::graph::internal {

// That of the tensor which a kernel is given: it knows no unsigned type of 32 or 64 bits.
DType kernel_type(DType dtype);
Halide::Type computed_as(DType dtype);

// Any expression as a value of this type. Whole numbers wrap, reals saturate on their way to those,
// and reals of 16 bits are not rounded.
Expr as_element(DType dtype, const Expr& value);
// For a store to a tensor of kernel_type().
Expr as_stored(DType dtype, const Expr& value);
Expr element_from_bytes(DType dtype, const std::string& bytes);
Reducer reducer_of(DType dtype, const Pointwise& merge, const std::string& identity);

// `is_dense` says that the last axis has a stride of 1.
TensorOptions options_for(DType dtype, bool is_dense);
Tensor declare_input(Op& op, const std::string& name, const std::string& shape, DType dtype,
                     bool is_dense);

}  // namespace halyard::graph::internal
