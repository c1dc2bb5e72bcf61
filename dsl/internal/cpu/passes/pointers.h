#pragma once

#include "dsl/internal/ir/expressions.h"

namespace halyard::internal {

inline Expr pointer_to(const std::string& buffer) {
  return ir::Variable::make(Halide::Handle(), buffer);
}

inline Expr address_of(const std::string& buffer) {
  return Halide::reinterpret<int64_t>(pointer_to(buffer));
}

}  // namespace halyard::internal
