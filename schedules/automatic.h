#pragma once

#include "dsl/schedule.h"

namespace halyard {

// The schedule of an operator that has none: one that follows from its stages, for the CPU or a
// GPU. It comes before any other directive.
void schedule_automatically(Schedule& s);

}  // namespace halyard
