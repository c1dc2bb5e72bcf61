#pragma once

#include <nanobind/nanobind.h>

#include "dsl/error.h"

namespace halyard::python {

inline void translate_errors() {
  nanobind::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      PyErr_Format(PyExc_ValueError, "%s", error.what());
    }
  });
}

}  // namespace halyard::python
