// The table of matrix and dot-product instructions, which tensorize() chooses from.
#pragma once

#include "dsl/dtype.h"
#include "dsl/internal/ir/target.h"

namespace halyard::internal {

struct Intrinsic {
  enum class Registers : uint8_t { vectors, tiles, fragments };

  const char* name;
  int m, n, k;                // one instruction adds [m, k] times [k, n] to [m, n]
  DType operand, right, sum;  // the types of `a`, of `b` and of the result
  int interleave;  // `a` lies as [row][k], and `b` as [k / interleave][col][k % interleave]
  Registers registers;
  int rows, cols;  // of the tile that its microkernel keeps in those registers
  Isa isa;
  // Inline assembly whose operands are the sums, `a` and `b`, with the constraint for a register.
  // For CUDA it is what follows mma.sync.aligned, and for WebAssembly it is a builtin.
  const char *assembly, *constraint;
  int capability = 0;  // if it is for CUDA: the least that a card must have, 80 for sm_80
  // Whether its operands, though they have 8 bits, must be widened to 16.
  bool takes_shorts = false;
};

// The best one that the target has for operands of this type, or null. The one for f32 rounds them
// to tf32.
const Intrinsic* find_intrinsic(const Target& target, DType operand);

// The codes of quantized weights as they are packed, from 0 to `largest`. See runtime/codes.h.
struct PackedCodes {
  int bits, largest;
  int group;               // how many share a scale
  std::vector<int> table;  // if it is not empty, the bits are an index into this
  // If it is set, no offsets are stored: a value is its scale times the sum of its code and this.
  std::optional<int> symmetric_bias = {};
  bool whole = false;  // it is symmetric, the scale is 1, and the other operand is int8

  auto operator<=>(const PackedCodes&) const = default;
};

// One instance of a microkernel's template. For quantized weights and f32, it has no intrinsic.
struct MicrokernelInstance {
  const Intrinsic* intrinsic;
  int lanes, registers;
  std::optional<PackedCodes> codes = {};

  auto operator<=>(const MicrokernelInstance&) const = default;
};

}  // namespace halyard::internal
