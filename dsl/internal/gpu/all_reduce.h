// A reduction across threads.
#pragma once

#include "dsl/internal/gpu/code.h"
#include "dsl/internal/gpu/layout.h"

namespace halyard::internal::gpu {

// Merges the states of the adjacent threads that share the stage's reduction loop, and gives each
// of them the result. The order of the terms depends only on how many threads those are.
Index all_reduce(Code& code, const Layout& layout, const Stage& stage, const Index& state);

// As Stage::combine(), but the maximum of fragments may give either zero, and any NaN.
Expr combine(const Stage& stage, const Expr& a, const Expr& b);

}  // namespace halyard::internal::gpu
