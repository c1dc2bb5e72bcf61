// The pointwise nodes: each function of elements, as it is precomputed and as it is compiled.
#pragma once

#include "models/onnx/definitions.h"

namespace halyard::graph::internal {

enum class Takes : uint8_t { any, reals, wholes, comparison, truths };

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
const Pointwise& function_of(std::string_view kind);

}  // namespace halyard::graph::internal
