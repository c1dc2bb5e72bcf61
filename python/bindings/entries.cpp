#include "python/bindings/entries.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include "base/numbers.h"
#include "dsl/internal/driver/jit.h"
#include "dsl/internal/frontend/gradient.h"
#include "python/bindings/callback.h"
#include "python/bindings/casters.h"
#include "python/bindings/engines.h"

namespace halyard::python {
namespace {

using internal::CatalogEntry;

// The function gets a copy of the handle, which it may keep.
template <class Handle>
std::function<void(Handle&)> in_python(const std::optional<nb::callable>& function) {
  if (!function) return {};
  return [kept = shared(*function)](Handle& handle) {
    const InPython in_python;
    (*kept)(Handle(handle));
  };
}

std::shared_ptr<void> show_progress(const std::string& title) {
  const InPython in_python;
  const auto stop =
      shared(nb::module_::import_("halyard._progress").attr("show")("compiling " + title));
  return {nullptr, [stop](void*) {
            const InPython in_python;
            try {
              (*stop)();
            } catch (nb::python_error& error) {
              error.discard_as_unraisable(*stop);
            }
          }};
}

}  // namespace

void bind_entries(nb::module_& module) {
  using namespace nb::literals;
  using Text = const std::string&;
  using Function = const std::optional<nb::callable>&;
  internal::Jit::observer = show_progress;
  nb::class_<CatalogEntry>(module, "Entry", "An algorithm and its schedules.")
      .def(
          "__init__",
          [](CatalogEntry* self, Text name, const nb::callable& algorithm, Function cpu,
             Function gpu) {
            new (self) CatalogEntry(
                internal::as_unregistered({name, in_python<Op>(algorithm), in_python<Schedule>(cpu),
                                           in_python<Schedule>(gpu)}));
          },
          "name"_a, "algorithm"_a, "cpu"_a.none(), "gpu"_a.none())
      .def_static("find", internal::find_operator, "name"_a)
      .def("register", internal::register_entry, "Makes it known to the program's commands.")
      .def("engine", [](const CatalogEntry& self) { return engine_of(self); })
      .def(
          "gradient",
          [](const CatalogEntry& self, const std::vector<std::string>& wanted) {
            return CatalogEntry{
                self.name + "_backward", internal::gradient_of(self.algorithm, wanted), {}};
          },
          "wanted"_a)
      .def("customize", [](const CatalogEntry& self, Text dtype, Text target, Text isa,
                           const std::map<std::string, std::string>& variant,
                           const std::map<std::string, int>& knobs) {
        return customize(self.name, self.algorithm,
                         {internal::parse_dtype(dtype), target, isa, variant, knobs});
      });
}

}  // namespace halyard::python
