// halyard._runner, which runs compiled models, and does not load Halide.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "generators/internal/measure/model_runner.h"
#include "python/bindings/arrays.h"
#include "python/bindings/errors.h"

namespace halyard::python {
namespace {

using internal::ModelRunner;
using Shapes = std::vector<std::vector<int64_t>>;

class BorrowedList {
 public:
  BorrowedList(const nb::list& arrays, bool written) : borrowed_(arrays.size()) {
    const nb::str title(written ? "an output" : "an input");
    for (const nb::handle array : arrays)
      tensors.push_back(*borrowed_[tensors.size()].borrow(array, title, written, array));
  }

  std::vector<DLTensor> tensors;

 private:
  std::vector<Borrowed> borrowed_;
};

Shapes to_lists(const std::vector<halyard_shape>& shapes) {
  Shapes lists;
  for (const halyard_shape& s : shapes) lists.emplace_back(s.shape, s.shape + s.ndim);
  return lists;
}

Shapes shapes_for(ModelRunner& runner, const nb::list& inputs, int64_t bound) {
  const BorrowedList given(inputs, false);
  const nb::gil_scoped_release unlocked;
  return to_lists(runner.shapes(given.tensors, bound));
}

// The shapes of the results; or none, and the bound to try next.
std::pair<std::optional<Shapes>, int64_t> run_model(ModelRunner& runner, const nb::list& inputs,
                                                    const nb::list& outputs, int64_t bound) {
  const BorrowedList given(inputs, false), results(outputs, true);
  std::vector<halyard_shape> shapes(outputs.size());
  const nb::gil_scoped_release unlocked;
  halyard_run options = HALYARD_RUN_INIT;
  options.bound = bound, options.shapes = shapes.data();
  if (runner.run(given.tensors, results.tensors, options)) return {to_lists(shapes), bound};
  return {std::nullopt, options.needed};
}

}  // namespace
}  // namespace halyard::python

// NOLINTNEXTLINE(readability-identifier-naming, performance-unnecessary-value-param)
NB_MODULE(_runner, module) {
  using namespace halyard::python;
  using namespace nb::literals;
  nb::set_leak_warnings(false);
  translate_errors();
  nb::class_<ModelRunner>(std::move(module), "Model")
      .def(nb::init<std::string, std::string, std::string, int>(), "library"_a, "name"_a,
           "weights"_a, "threads"_a)
      .def("signature", &ModelRunner::signature)
      .def("shapes", shapes_for, "inputs"_a, "bound"_a,
           nb::sig("def shapes(self, inputs: list[typing.Any], bound: int) -> list[list[int]]"))
      .def("run", run_model, "inputs"_a, "outputs"_a, "bound"_a,
           nb::sig("def run(self, inputs: list[typing.Any], outputs: list[typing.Any], bound: int) "
                   "-> tuple[list[list[int]] | None, int]"));
}
