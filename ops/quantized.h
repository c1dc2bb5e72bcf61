// The parameters of the operators whose weights are in one of GGUF's formats.
#pragma once

#include "dsl/op.h"
#include "ops/gguf.h"

namespace halyard {

inline Encoding format_param(Op& op) {
  return op.encoding("format", gguf::formats(),
                     "of the weights; a row has its blocks as a GGUF file does");
}

inline void arithmetic_param(Op& op) {
  const char* doc =
      "with int8, x may be rounded to 8 bits with a scale for each 32 values, which is faster and "
      "about 1% off";
  if (op.variant("arithmetic", {"float", "int8"}, doc) == "int8") op.allow_int8();
}

}  // namespace halyard
