// The schedules that families of operators share on GPUs. Each gives adjacent threads adjacent
// vectors of 16 bytes.
#pragma once

#include "dsl/schedule.h"

namespace halyard {

// Makes one loop of all of a stage's vectors, whatever its shape, and gives a thread `each` of
// them. Returns the loop over threads.
Name gpu_flatten(Schedule& s, const Name& stage, const Size& lanes, const Size& each = 1);

// In the variant for packed weights, has each constant input that is not encoded packed, in the
// order of the stage that reads it.
void gpu_prepack_constants(Schedule& s);

// Gives a thread block to each iteration of a loop, and of its stage's loops around it.
void gpu_blocks_through(Schedule& s, const Name& last);

// How a row is shared among threads: each takes `each` vectors at a time. Stages that share it in
// the same way load an input once, if the row is no longer than `threads` times that. Neither is a
// knob, since they decide the order of a sum.
struct RowShare {
  int threads = 1024, each = 4;
};

// Shares a stage's innermost loop. Returns the loop over threads.
Name gpu_share_row(Schedule& s, const Name& stage, const RowShare& share = {});

// Does that for an output, and gives each thread block one row, or several short ones. Returns the
// loops over thread blocks and over a thread block's rows.
std::array<Name, 2> gpu_rows(Schedule& s, const Name& output, const RowShare& share = {});

// Computes stages once for each iteration of a loop, and shares those that have a loop to spare:
// any that is not among the first `rank`.
void gpu_compute_per_row(Schedule& s, const std::vector<Name>& stages, const Name& row,
                         int rank = 1, const RowShare& share = {});

// The whole schedule, for an operator with one output and no reductions.
void schedule_pointwise_gpu(Schedule& s, const Name& output);

// The whole schedule, for an output whose producers each reduce a row.
void schedule_rows_gpu(Schedule& s, const Name& output, const RowShare& share = {});

}  // namespace halyard
