// halyard._core
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "dsl/error.h"
#include "python/bindings/entries.h"
#include "python/bindings/errors.h"
#include "python/bindings/function.h"
#include "python/bindings/schedule.h"

NB_MODULE(_core,
          module) {  // NOLINT(readability-identifier-naming, performance-unnecessary-value-param)
  using namespace halyard::python;
  using namespace nb::literals;

  // The operators live as long as the process does.
  nb::set_leak_warnings(false);
  translate_errors();

  nb::class_<Outline>(module, "Outline")
      .def(
          "__init__",
          [](Outline* self, std::vector<int64_t> shape, const std::string& dtype) {
            new (self) Outline{std::move(shape), parse_dtype(dtype)};
          },
          "shape"_a, "dtype"_a);
  nb::class_<Packed, Outline>(module, "Packed",
                              "Weights that an operator's pack() has laid out for one device.")
      .def_prop_ro("shape",
                   [](const Packed& self) -> nb::typed<nb::tuple, int64_t, nb::ellipsis> {
                     return nb::tuple(nb::cast(self.shape));
                   })
      .def_ro("nbytes", &Packed::bytes);
  nb::class_<Engine>(module, "Engine").def("signatures", &Engine::signatures);
  module.def("built_in_engine", built_in_engine);
  module.def("open_library", open_library, "path"_a, "name"_a);
  nb::class_<Function>(module, "Function")
      .def(nb::init<std::shared_ptr<Engine>, int32_t, nb::handle>(), "engine"_a, "op"_a,
           "signature"_a)
      .def(
          "__call__",
          [](const Function& self, const nb::args& args, const nb::kwargs& kwargs) {
            return self.call(args, kwargs);
          },
          nb::sig("def __call__(self, /, *args: object, **kwargs: object) -> typing.Any"))
      .def(
          "_call",
          [](const Function& self, const nb::tuple& args, const nb::dict& kwargs) {
            return self.call(args, kwargs);
          },
          nb::sig("def _call(self, args: tuple[object, ...], kwargs: dict[str, object], /) -> "
                  "typing.Any"))
      .def("_use", &Function::use, "engine"_a)
      .def("_pack", &Function::pack,
           nb::sig("def _pack(self, /, *args: object, **kwargs: object) -> list[Packed]"))
      .def("_shapes", &Function::shapes,
           nb::sig("def _shapes(self, /, *args: object, **kwargs: object) -> list[typing.Any]"));
  bind_schedules(module);
  bind_entries(module);
}
