// The functions that are not one instruction, such as sin() and pow(). Halide's code generator has
// them from NVIDIA's library.
#pragma once

#include "dsl/internal/ir/expressions.h"

namespace halyard::internal::gpu::ptx {

class Library {
 public:
  // The name of a PTX function that computes this call. Narrow types travel in 32 bits.
  std::string function_for(const ir::Call* op);
  // The PTX of those that have been asked for.
  const std::string& definitions();

 private:
  std::map<std::string, Expr> calls_;
  std::string text_;
};

}  // namespace halyard::internal::gpu::ptx
