// Calls that carry a note through Halide's lowering, to the pass that acts on it.
#pragma once

#include "dsl/internal/ir/nest.h"

namespace halyard::internal {

// `value`, with a note to fetch an element of a buffer whenever it is computed.
Expr mark_prefetch(const Expr& value, const Halide::Parameter& buffer, const Expr& offset);
// The same for what lies so many elements after an element of a Func.
Expr mark_prefetch(const Expr& value, const Expr& element, int ahead);
bool is_prefetch_mark(const ir::Call* call);

// Marks the result of a multiply-add, so that LLVM cannot assume it to be finite.
Expr mark_opaque(const Expr& value);
Expr without_opaque(const Expr& value);
bool fuses_multiply_adds(const Nest& nest);

// The Funcs that hold the sums of finite_or_sum() have names that start with this.
constexpr const char* kFallbackPrefix = "fallback_";

// A variable whose name starts with this is positive and comes from the data. It only shortens a
// loop.
constexpr const char* kLargestMark = "halyard_largest_";

// The runtime's function that gives an address in scratch memory.
constexpr const char* kScratchFunction = "halyard_scratch";

// Inside add_plan(): whether the runtime asked for streaming stores, and a 0 that LLVM cannot know.
Expr is_streaming();
Expr unknown_zero();

}  // namespace halyard::internal
