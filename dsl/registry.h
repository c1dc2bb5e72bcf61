// Makes operators and their schedules known by name, to customize() and to the program. Yours
// take the place of built-in ones of the same name, so a later release's names break nothing.
#pragma once

#include "dsl/origin.h"

namespace halyard {

class Op;
class Schedule;

namespace internal {
bool register_operator(const char* name, Origin, void (*algorithm)(Op&)) noexcept;
bool register_schedule(const char* name, Origin, bool gpu, void (*schedule)(Schedule&)) noexcept;
}  // namespace internal

}  // namespace halyard

// At namespace scope, after `void name(Op&)`.
#define HALYARD_OPERATOR(name)                                 \
  [[maybe_unused]] static const bool halyard_operator_##name = \
      ::halyard::internal::register_operator(#name, HALYARD_INTERNAL_ORIGIN, name)

#define HALYARD_CPU_SCHEDULE(name, schedule)                       \
  [[maybe_unused]] static const bool halyard_cpu_schedule_##name = \
      ::halyard::internal::register_schedule(#name, HALYARD_INTERNAL_ORIGIN, false, schedule)

// For CUDA and OpenCL.
#define HALYARD_GPU_SCHEDULE(name, schedule)                       \
  [[maybe_unused]] static const bool halyard_gpu_schedule_##name = \
      ::halyard::internal::register_schedule(#name, HALYARD_INTERNAL_ORIGIN, true, schedule)

// Instead of a GPU schedule: the operator gets CPU kernels, whatever the target.
#define HALYARD_HOST_ONLY(name) HALYARD_GPU_SCHEDULE(name, nullptr)
