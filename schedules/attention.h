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
// How tensor cores take 128 rows of a prompt with heads of 128. Fewer warps and more keys at a time
// are faster, but leave fewer registers for indices.
struct PrefillTile {
  int warps = 4, keys = 48;
};
void schedule_attention_gpu(Schedule& s, const Name& output = "y", const PrefillTile& prefill = {});

}  // namespace halyard
