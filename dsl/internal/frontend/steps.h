// The steps of a fold, a reducer or a scan.
#pragma once

#include "dsl/internal/ir/stage.h"
#include "dsl/reducer.h"

namespace halyard::internal {

// Each gives the stage its initial state, and returns the next state in terms of the one so far.
Index define_steps(Stage& stage, Halide::Type real, const Index& initial,
                   const std::function<Index(const Index&)>& step);
Index define_steps(Stage& stage, Halide::Type real, const Reducer& reducer, const Index& term);

}  // namespace halyard::internal
