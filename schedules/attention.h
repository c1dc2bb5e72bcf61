// The schedules of the stages that attend() defines. An operator with no schedule gets these by
// itself.
#pragma once

#include "dsl/op.h"
#include "dsl/schedule.h"

namespace halyard {

// For HALYARD_PATHS: one_row and few_rows decode, and many_rows is for a prompt.
std::vector<Op::Path> attention_paths(const Op& op);

// Each takes the stage that stores the result.
void schedule_attention(Schedule& s, const Name& output = "y");
// On tensor cores, a prompt with heads of 128 takes so many `keys` at a time. 64 are faster, but
// leave registers only for the simplest indexing.
void schedule_attention_gpu(Schedule& s, const Name& output = "y", int keys = 48);

}  // namespace halyard
