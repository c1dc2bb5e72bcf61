// A CPU kernel wants the elements of a row to be adjacent. Where a tensor's are not, as in a norm
// along an outer axis or a transposing copy, each task copies a tile of it to where they
// are, and calls the kernel on that. So such a call has the same bits as any other.
#pragma once

#include "runtime/call.h"

namespace halyard::runtime {

bool needs_staging(const Call& call);

// The scratch memory that a task needs for its tiles, whatever the strides. `plan` is the kernel's.
int64_t most_staging_bytes(const Call& call, const Plan& plan);

// Runs as a kernel does: it tells the host of its plan, and then asks it for a parallel loop.
void run_in_tiles(const Call& call, Kernel kernel, const Plan& plan, CpuHost& host);

}  // namespace halyard::runtime
