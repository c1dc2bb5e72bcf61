// halyard._core.Model, for python/halyard/_model.py.
#pragma once

#include <nanobind/nanobind.h>

namespace halyard::python {

void bind_models(nanobind::module_& module);

}  // namespace halyard::python
