// A Python function that the compiler keeps, and may call from any thread.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>

#include "base/process.h"

namespace halyard::python {

namespace nb = nanobind;

// Takes the GIL. A thread that has it may be waiting to fork, so this one lets it.
class InPython {
  internal::ForkGuardPause pause_;
  nb::gil_scoped_acquire gil_;
};

// Can be copied and destroyed without the GIL.
inline std::shared_ptr<const nb::object> shared(nb::object object) {
  return {new nb::object(std::move(object)), [](const nb::object* kept) {
            if (!nb::is_alive()) return;
            const InPython in_python;
            delete kept;
          }};
}

}  // namespace halyard::python
