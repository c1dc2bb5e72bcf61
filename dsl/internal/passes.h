// What we do to a kernel's statement once Halide has lowered it.
#pragma once

#include "dsl/internal/expressions.h"

namespace halyard::internal {

// `value`, with a note to fetch an element of a buffer whenever it is computed. Halide's own
// prefetch works on whole regions, whose loops cost more than the work that they would hide.
Expr mark_prefetch(const Expr& value, const Halide::Parameter& buffer, const Expr& offset);
// The same for what lies so many elements after an element of a Func.
Expr mark_prefetch(const Expr& value, const Expr& element, int ahead);
bool is_prefetch_mark(const ir::Call* call);
ir::Stmt lower_prefetches(const ir::Stmt& s);

// The only way to a fused multiply-add is Halide's fast math, which also tells LLVM that the result
// is finite. So where such a result goes on to anything else, it is marked, and hidden from LLVM.
Expr mark_opaque(const Expr& value);
Expr without_opaque(const Expr& value);
ir::Stmt lower_multiply_adds(const ir::Stmt& s, bool fused);

// Gives each vector loop that stores to one of these buffers a second form, which goes around the
// cache. The runtime picks one when it sees the kernel's plan.
ir::Stmt stream_stores(const ir::Stmt& s, const std::set<std::string>& buffers, int vector_bytes);

// Halide tells LLVM that different buffers never overlap. This reaches each buffer of the map
// through the one that it maps to, so that accesses which may be in place keep their order.
ir::Stmt alias_buffers(const ir::Stmt& s, const std::map<std::string, std::string>& aliases);

// Loads from a buffer only if it is there. This must come last: Halide lifts a load that is used
// twice out of any condition around it.
struct OptionalBuffer {
  Expr present, absent_value;
};
ir::Stmt guard_loads(const ir::Stmt& s, const std::map<std::string, OptionalBuffer>& buffers);

// Halide names whatever is used twice, and computes it before any branch that it is in. This puts
// such a value back, which LLVM does only at times. It also takes a branch out of a short loop
// in which its condition does not change.
ir::Stmt sink_into_branches(const ir::Stmt& s);

// The second update of each of these outputs repairs its NaNs, with the sums of finite_or_sum().
// This runs it only if the first has stored a NaN, and ends each sum once it is NaN itself.
constexpr const char* kFallbackPrefix = "fallback_";
ir::Stmt skip_needless_repairs(const ir::Stmt& s, const std::map<std::string, DType>& outputs);

// A running sum of n terms loses up to n roundings. For each of these Funcs, this moves the sums
// into a second set after every block of terms, and keeps what that addition rounds away. The map
// gives the serial loops that a Func reduces over, and the terms in an iteration of the innermost.
struct LongSum {
  std::set<std::string> loops;
  int terms = 1;
  Expr is_short;  // if it is defined, and holds, the sum needs no blocks
};
ir::Stmt sum_in_blocks(const ir::Stmt& s, const std::map<std::string, LongSum>& funcs);

// Adds a second copy of the kernel, for when all of these strides are 1.
ir::Stmt with_unit_strides(const ir::Stmt& s, const std::set<std::string>& strides);

// Halide starts a sliding loop early, to fill its window, even if the loop is empty. This runs each
// such loop of a Func only under that Func's condition.
ir::Stmt guard_sliding_loops(const ir::Stmt& s, const std::map<std::string, Expr>& conditions);

// Replaces a loop, and the two inside it, with a call of one of runtime/matrix.h's functions. The
// loop is of the Func's update. Where it can, the call takes in the loops around them, and the
// sums' clearing.
struct TileLoops {
  std::string func, row;
  int rows;
};
ir::Stmt call_matrix_unit(const ir::Stmt& s, const TileLoops& loops, const std::string& function);
// Sets AMX up once for each task that uses it, or else for each call.
ir::Stmt configure_amx(const ir::Stmt& s);

// Where a loop's vectors are gathered or scattered, but its iterations are adjacent in memory, does
// a few iterations at once, with short dense accesses and shuffles.
ir::Stmt transpose_accesses(const ir::Stmt& s);

// For a target that has masked loads of elements of at least so many bits.
ir::Stmt mask_clamped_loads(const ir::Stmt& s, int least_bits);

// Widens and narrows 16-bit lanes without shuffles, in the loops where their order does not matter.
ir::Stmt work_in_pairs(const ir::Stmt& s);

// Takes the 16-bit halves of 32-bit lanes with one shuffle each, where LLVM would use five
// instructions.
ir::Stmt shuffle_halves(const ir::Stmt& s);

// Moves every allocation that is not small into the runtime's scratch memory, and starts the kernel
// with a call of halyard_plan(), which may stop it.
struct PlanInputs {
  Expr refusal, work, stored_bytes;
  // The Func that can be computed ahead of time, if any; whether it has been; and Plan::packed_tag.
  std::string packed_func = {};
  Expr is_packed = {}, packed_tag = {};
};
ir::Stmt add_plan(const ir::Stmt& s, const PlanInputs& inputs);
// A call of one of runtime/hooks.cpp's functions that take the frame.
Expr call_runtime(Halide::Type type, const std::string& name, Index arguments);

// Inside add_plan(): whether the runtime asked for streaming stores; and a 0 that LLVM cannot know.
Expr is_streaming();
Expr unknown_zero();

}  // namespace halyard::internal
