// What a thread's statement may use, beside Halide's own IR.
#pragma once

#include "dsl/internal/ir/expressions.h"

namespace halyard::internal::gpu {

Expr block_index();
Expr thread_index();

Expr widen(DType dtype, const Expr& stored);
Expr narrow(DType dtype, const Expr& value);
// Two 16-bit elements as one word, and rounded by one instruction if they are yet to be.
Expr join_halves(const Expr& low, const Expr& high);
Expr half_of(const Expr& word, int half);

// The value of the lane whose number differs from this one's by `mask`. For CUDA.
Expr shuffle(const Expr& value, int mask);

// Element `index` of an array that starts `offset` bytes into the thread block's shared memory.
Expr load_shared(Halide::Type type, const Expr& offset, const Expr& index);
ir::Stmt store_shared(const Expr& offset, const Expr& index, const Expr& value);

// For the back ends. The above are calls of these names, the first three with a type's name after.
inline const std::string kWiden = "halyard_widen_";  // (word, half)
inline const std::string kNarrow = "halyard_narrow_", kNarrowPair = "halyard_two_";
inline const std::string kShuffle = "halyard_shuffle", kSharedBase = "halyard_shared_base";
inline const std::string kShared = "shared_memory";

Expr call(Halide::Type type, const std::string& name, const Index& arguments);
const ir::Call* as_call(const Expr& e, const std::string& prefix);

}  // namespace halyard::internal::gpu
