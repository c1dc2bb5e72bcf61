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
};

// Gives nothing unless a block has whole steps of 32 values, each 16 values share their scale and
// offset, and the codes fit in 8 bits.
std::optional<EncodingLayout> layout_of(const Encoding& encoding);

}  // namespace halyard::internal
