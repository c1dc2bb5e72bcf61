// Lets an operator's schedules tell shapes apart, where its algorithm has no need to.
#pragma once

#include "dsl/op.h"
#include "dsl/origin.h"

namespace halyard::internal {

bool register_paths(const char* name, Origin, std::vector<Op::Path> (*paths)(const Op&)) noexcept;

}  // namespace halyard::internal

// `paths` returns a list as for Op::path, which takes the place of the algorithm's last path, if it
// has any. In a condition, `size == n` makes that size a constant in the kernel, and `size <= n`
// bounds it for split_stages() and flatten().
#define HALYARD_PATHS(name, paths)                          \
  [[maybe_unused]] static const bool halyard_paths_##name = \
      ::halyard::internal::register_paths(#name, HALYARD_INTERNAL_ORIGIN, paths)
