// The pointwise nodes: each function of elements, as it is precomputed and as it is compiled. A
// truth value is a whole number, 0 or 1.
#pragma once

#include "models/onnx/definitions.h"

namespace halyard::graph::internal {

enum class Takes : uint8_t { any, reals, comparison };

struct Function {
  const char* kind;
  int inputs;
  Takes takes;
  Pointwise forms;
};

// Those that are ONNX's operators as they stand.
const std::vector<Function>& functions();

// One of those, or of the few that only definitions use. The inputs must have one type.
Value node_of(std::string_view kind, const std::vector<Value>& inputs);
// Pow by a half, which is not quite Sqrt. The patterns see no difference.
Value half_power(const Value& x);
Value where(const Value& condition, const Value& then, const Value& otherwise);

}  // namespace halyard::graph::internal
