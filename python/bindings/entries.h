// The definitions of operators, as Python holds them.
#pragma once

#include <nanobind/nanobind.h>

namespace halyard::python {

void bind_entries(nanobind::module_& module);

}  // namespace halyard::python
