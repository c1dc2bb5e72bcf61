// The operands of a product, as a matrix instruction needs to know them.
#pragma once

#include "dsl/internal/ir/nest.h"

namespace halyard::internal {

// The type that holds a value exactly, because the value is a copy of what is stored in that type,
// or zero, or has been rounded to it.
std::optional<DType> exact_type(const Nest& nest, const Expr& value);

// The type that a product's operand of this type may be rounded to. That is bf16 for f32, on a GPU
// and where the algorithm would settle for the 8 bits of int8.
DType operand_type(const Nest& nest, DType exact);
// The type that a stage can be kept in. Quantized weights may be rounded to T.
std::optional<DType> narrowest_type(const Nest& nest, const Stage& stage);

// The two factors of a sum's terms, with the one that varies along this axis first. If the terms
// are no products, the second is 1.
std::array<Expr, 2> factors_along(const Stage& sum, const std::string& axis);

}  // namespace halyard::internal
