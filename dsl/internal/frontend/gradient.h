// Reverse-mode differentiation of an algorithm.
#pragma once

#include "dsl/op.h"

namespace halyard::internal {

// The algorithm of the backward pass. It has the same inputs and parameters, and takes the gradient
// of each output as an input of that output's name. Its outputs are the gradients of the inputs
// that are `wanted`. That of an input which broadcasts has the whole shape, and is left to be
// summed.
std::function<void(Op&)> gradient_of(std::function<void(Op&)> algorithm,
                                     std::vector<std::string> wanted);

}  // namespace halyard::internal
