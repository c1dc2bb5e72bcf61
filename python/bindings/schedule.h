#pragma once

#include <nanobind/nanobind.h>

namespace halyard::python {

// Adds Schedule, and what goes with it.
void bind_schedules(nanobind::module_& module);
void bind_recipes(nanobind::module_& m);

}  // namespace halyard::python
