// Products with quantized weights, as generated operators that share the schedule of `linear`.
#pragma once

#include "dsl/graph/pattern.h"

namespace halyard::graph::internal {

// `tensors` has those of `linear`, but for the weight. This one is false, and calls nothing, unless
// the weight, which is [K, N], is quantized in blocks that the microkernels take.
bool call_quantized_linear(Match& m, const Value& weight, std::map<std::string, Value> tensors,
                           const std::string& activation);
// For a MatMulInteger that is cast and scaled.
void call_integer_linear(Match& m, std::map<std::string, Value> tensors,
                         const std::string& activation);
// For one by itself, whose result is exact.
void call_integer_matmul(Match& m);

}  // namespace halyard::graph::internal
