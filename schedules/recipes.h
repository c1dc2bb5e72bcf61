// Schedules that whole families of operators share on the CPU. They are ordinary functions of
// directives.
#pragma once

#include "dsl/op.h"
#include "dsl/schedule.h"

namespace halyard {

// Puts these loops of a stage, in this order, inside all of its others.
void move_inside(Schedule& s, const Name& stage, const std::vector<std::string>& loops);

// The same, given the loops themselves.
void move_inside(Schedule& s, const std::vector<Name>& loops);

// For a stage over [..., A, I] whose loops end in `col` and `inner`: on the path `last`, where I is
// 1, puts `col` innermost.
void follow_last_axis(Schedule& s, const Name& stage);

// After that, shares out its rows, and with them its A unless the vectors lie along that.
void share_outer_axes(Schedule& s, const Name& stage);

// Adds a copy of the kernel for rows of up to two vectors, and another for up to `most_vectors`, if
// the extent of this loop is a dimension. Such a copy can keep a row's stages in registers.
void specialize_short_rows(Schedule& s, const Name& loop, int most_vectors = 2);

// Vectorises the innermost loop of a stage that stores an output, and lets it stream.
void vectorize_store(Schedule& s, const Name& output);

// Shares out the loops of a stage from its outermost down to `last`, which is returned as it then
// is.
Name parallel_through(Schedule& s, const Name& stage, const Name& last);

// Computes stages inside a loop, once for each iteration, and vectorises those that have a loop to
// spare: any that is not among the first `rank`.
void compute_per_row(Schedule& s, const std::vector<Name>& stages, const Name& row, int rank = 1);

// The whole schedule, for an operator with one output and no reductions.
void schedule_pointwise(Schedule& s, const Name& output);

// The whole schedule, for an operator with one output whose other stages each work along a row.
// Each row of `input` comes from memory once, while the row before is being stored. A stage whose
// values serve several rows is computed beforehand, once.
void schedule_rows(Schedule& s, const Name& output, const Name& input);

// For HALYARD_PATHS, where an operator works along the last axis N of its rows. On these paths
// schedule_rows() reduces a very long row in blocks, which threads share if there are few rows. The
// blocks depend only on N, so a row has the same bits in any batch. Rows that are very short or
// strided get a lane each, and keep their bits too.
std::vector<Op::Path> row_paths(const Op& op);
// The same, given the length up to which it pays to transpose contiguous rows for that.
std::vector<Op::Path> row_paths(const Op& op, int longest_across);

// The same as schedule_rows() for a matrix, beside `sums` that add up a term of every row for each
// column, as a weight's gradient does. Their loops must have the output's names. Each task sums a
// block of rows while it has them in the cache, and each stage in `sums` is left to add up the
// blocks.
void schedule_rows_and_sums(Schedule& s, const Name& output, const Name& input,
                            const std::vector<Name>& sums);

}  // namespace halyard
