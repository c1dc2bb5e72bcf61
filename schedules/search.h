// The schedules of the stages that ops/search.h defines.
#pragma once

#include "dsl/schedule.h"

namespace halyard {

// Arranges one stage's own loops, and leaves it where it is computed.
void schedule_search(Schedule& s, const Name& stage);
// Makes it a launch, with a thread for each element.
void schedule_search_gpu(Schedule& s, const Name& stage);

}  // namespace halyard
