// halyard.dsl
#include "python/bindings/errors.h"
#include "python/dsl/dsl.h"

// NOLINTNEXTLINE(readability-identifier-naming, performance-unnecessary-value-param)
NB_MODULE(dsl, module) {
  using namespace halyard::python;
  module.doc() =
      "What an operator's function uses: Op, expressions, and parts of built-in operators.";
  nb::set_leak_warnings(false);
  translate_errors();
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Halide::Error& error) {
      PyErr_Format(PyExc_TypeError, "an expression is malformed: %s", error.what());
    }
  });
  bind_expressions(module);
  bind_op(module);
  bind_functions(module);
  bind_parts(module);
}
