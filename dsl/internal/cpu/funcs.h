// A nest as scheduled Halide Funcs.
#pragma once

#include "dsl/internal/codegen/buffers.h"
#include "dsl/internal/cpu/loop_ends.h"

namespace halyard::internal {

// Halide may add "$" and a number.
std::string func_name(const Stage& stage);

// One Func for each store, in order. Each has its own buffer, even where two store to one tensor.
std::vector<Halide::Func> make_funcs(const Nest& nest, const Buffers& buffers,
                                     const Halide::Target& target, LoopEnds& ends);

}  // namespace halyard::internal
