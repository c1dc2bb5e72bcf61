// What a thread's statement may use, beside Halide's own IR.
#pragma once

#include "dsl/internal/ir/expressions.h"

namespace halyard::internal::gpu {

Expr block_index();
Expr thread_index();
// A lane's place in fragments: lane / 4 and lane % 4.
inline Expr fragment_row() { return loop_variable("fragment_row"); }
inline Expr fragment_col() { return loop_variable("fragment_col"); }

Expr widen(DType dtype, const Expr& stored);
Expr narrow(DType dtype, const Expr& value);
// Two 16-bit elements as one word, and rounded by one instruction if they are yet to be.
Expr join_halves(const Expr& low, const Expr& high);
Expr half_of(const Expr& word, int half);

// The value of the lane whose number differs from this one's by `mask`. For CUDA.
Expr shuffle(const Expr& value, int mask);

// The index of a load or store of the words that hold `count` elements, from this one on. It is a
// multiple of `count`.
Expr words_from(Halide::Type element, const Expr& index, int count);
// Adjacent elements as a vector of words, and one of them again.
Expr to_words(const Index& elements);
Expr from_words(Halide::Type type, const Expr& words, int element);

// Element `index` of an array that starts `offset` bytes into the thread block's shared memory.
Expr shared_index(Halide::Type type, const Expr& offset, const Expr& index);
Expr load_shared(Halide::Type type, const Expr& offset, const Expr& index);
ir::Stmt store_shared(const Expr& offset, const Expr& index, const Expr& value);

// The rest are for CUDA, and their addresses in shared memory are in bytes.

// ldmatrix: a word of each of two or four 8x8 matrices, whose rows start at the lanes' addresses.
Expr load_matrices(int count, const Expr& address, bool transposed);
// mma.sync: four sums, given four words of one operand, two of the other, and the sums so far.
Expr multiply_matrices(const std::string& instruction, const Index& operands);
// cp.async, in the threads that are `active`. Unless `wanted`, it writes zeros and reads nothing.
ir::Stmt copy_to_shared(const Expr& address, const Expr& load, const Expr& wanted,
                        const Expr& active);
// Closes a group of copies; and waits until no more than so many groups are under way.
ir::Stmt commit_copies();
ir::Stmt await_copies(int groups);

// For the back ends. The above are calls of these names, the first three with a type's name after.
inline const std::string kWiden = "halyard_widen_";  // (word, half)
inline const std::string kNarrow = "halyard_narrow_", kNarrowPair = "halyard_two_";
inline const std::string kShuffle = "halyard_shuffle", kWordsFrom = "halyard_words_from";
inline const std::string kLoadMatrices = "halyard_ldmatrix", kMultiplyMatrices = "halyard_mma.";
inline const std::string kCopy = "halyard_copy", kCommitCopies = "halyard_commit_copies",
                         kAwaitCopies = "halyard_await_copies";
// One instruction each: a maximum that keeps NaN, rounding to tf32, and division within 2 ulps.
inline const std::string kMaximum = "halyard_maximum", kToTf32 = "halyard_tf32",
                         kRoughDivide = "halyard_divide";
inline const std::string kShared = "shared_memory";

Expr call(Halide::Type type, const std::string& name, const Index& arguments);
const ir::Call* as_call(const Expr& e, const std::string& prefix);

}  // namespace halyard::internal::gpu
