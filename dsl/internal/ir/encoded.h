// What can be found out about an encoding from its function, in order to pack it.
#pragma once

#include "dsl/encoding.h"
#include "dsl/internal/ir/expressions.h"
#include "dsl/internal/ir/intrinsic.h"

namespace halyard::internal {

struct EncodingLayout {
  PackedCodes codes;
  // What must be subtracted from a code, or from an entry of its table, to leave a packed one.
  int lowest;
  // The offsets of the bytes that the scales and offsets are made of, in order.
  std::vector<int> header;
  bool symmetric = false;  // no value has an offset
  bool unscaled = false;   // and each is just its code
};

// The int8 that this is a cast of, or nothing.
Expr as_widened_int8(const Expr& value);

// An entry of an encoding's table.
Expr look_up(const std::vector<int>& table, const Expr& index);

// For GPUs, a call of this name: `lowest` plus the low bits of one half of a word, as an f32. One
// instruction makes a pair of 16-bit floats of both halves.
inline const std::string kCode = "halyard_code";
Expr make_code(const Expr& word, const Expr& half, int bits, int lowest);

// Gives nothing unless a block has whole steps of 32 values, each 16 values share their scale and
// offset, and the codes fit in 8 bits.
std::optional<EncodingLayout> layout_of(const Encoding& encoding);

}  // namespace halyard::internal
