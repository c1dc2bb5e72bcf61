// The parts of halyard.dsl.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "dsl/op.h"

namespace halyard::python {

namespace nb = nanobind;
using namespace nb::literals;

// The type that the operator which this thread is defining computes in. A float of Python's has it.
Halide::Type real_type();
// From "f32", numpy.float32 or torch.float32.
DType to_dtype(nb::handle type);

void bind_expressions(nb::module_& m);
void bind_functions(nb::module_& m);
void bind_op(nb::module_& m);
void bind_parts(nb::module_& m);

}  // namespace halyard::python
