// The table of matrix and dot-product instructions, which tensorize() chooses from.
#pragma once

#include "dsl/dtype.h"
#include "dsl/internal/ir/target.h"

namespace halyard::internal {

struct Intrinsic {
  enum class Registers : uint8_t { vectors, tiles };

  const char* name;
  int m, n, k;  // one instruction adds [m, k] times [k, n] to [m, n]
  DType operand, sum;
  int interleave;  // `a` lies as [row][k], and `b` as [k / interleave][col][k % interleave]
  Registers registers;
  int rows, cols;  // of the tile that its microkernel keeps in those registers
  Isa isa;
  const char* flag;  // for the C++ compiler
  // Inline assembly whose operands are the sums, `a` and `b`, with the constraint for a register.
  const char *assembly, *constraint;
};

// The best one that the target has for operands of this type, or null.
const Intrinsic* find_intrinsic(const Target& target, DType operand);

}  // namespace halyard::internal
