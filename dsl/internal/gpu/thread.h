// The program of one thread of a launch.
#pragma once

#include "dsl/internal/codegen/buffers.h"
#include "dsl/internal/gpu/entry.h"
#include "dsl/internal/gpu/layout.h"

namespace halyard::internal::gpu {

// The fastest first. They do the same arithmetic in the same order, and the last has no condition.
std::vector<Entry> entries_of(const Layout& layout, const LaunchLayout& launch,
                              const Buffers& buffers);

}  // namespace halyard::internal::gpu
