#include "python/bindings/schedule.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <sstream>

#include "dsl/internal/text.h"
#include "dsl/schedule.h"
#include "python/bindings/engines.h"

namespace nb = nanobind;

namespace halyard::python {
namespace {

// Python's Size, apart from C++'s so that an int can stand for that too.
struct BoxedSize {
  Size size;
};

// For a type that has no default value.
template <class T>
struct Caster {
  using Value = T;
  template <class>
  using Cast = const T&;
  template <class>
  static constexpr bool can_cast() {
    return true;
  }
  explicit operator const T&() { return *value; }

  // Makes the value from a Python object, if that is a From.
  template <class From, class Make = std::identity>
  bool take(nb::handle object, Make make = {}) {
    nb::detail::make_caster<From> caster;
    if (object.is_none() || !caster.from_python(object, 0, nullptr)) return false;
    value.emplace(make(static_cast<From&>(caster)));
    return true;
  }

  std::optional<T> value;
};

}  // namespace
}  // namespace halyard::python

// NOLINTBEGIN(readability-identifier-naming)
namespace nanobind::detail {

template <>
struct type_caster<halyard::Name> : halyard::python::Caster<halyard::Name> {
  static constexpr auto Name = io_name("str | StageLoops", "str");
  bool from_python(handle object, uint32_t, cleanup_list*) noexcept {
    return take<std::string>(object) || take<halyard::StageLoops>(object);
  }
  static handle from_cpp(const Value& name, rv_policy, cleanup_list*) noexcept {
    return PyUnicode_FromString(name.text().c_str());
  }
};

template <>
struct type_caster<halyard::Size> : halyard::python::Caster<halyard::Size> {
  using Boxed = halyard::python::BoxedSize;
  static constexpr auto Name = io_name("int | Size", "Size");
  bool from_python(handle object, uint32_t, cleanup_list*) noexcept {
    return take<Boxed>(object, std::mem_fn(&Boxed::size)) || take<int>(object);
  }
  static handle from_cpp(const Value& size, rv_policy, cleanup_list* cleanup) noexcept {
    return make_caster<Boxed>::from_cpp(Boxed{size}, rv_policy::move, cleanup);
  }
};

}  // namespace nanobind::detail
// NOLINTEND(readability-identifier-naming)

namespace halyard::python {
namespace {

using namespace nb::literals;
using nb::overload_cast;

template <class T>
std::string printed(const T& value) {
  std::ostringstream out;
  out << value;
  return out.str();
}

template <class Operation>
void bind_arithmetic(nb::class_<BoxedSize>& size, const char* name, const char* reflected) {
  size.def(
      name, [](const BoxedSize& a, const Size& b) { return Operation()(a.size, b); },
      nb::is_operator());
  size.def(
      reflected, [](const BoxedSize& a, int b) { return Operation()(Size(b), a.size); },
      nb::is_operator());
}

void bind_parts(nb::module_& module) {
  nb::class_<BoxedSize> size(module, "Size", "A factor that remembers how it was made: 4 * lanes.");
  size.def("__index__", [](const BoxedSize& s) { return s.size.value(); })
      .def("__repr__", [](const BoxedSize& s) { return s.size.text(); });
  bind_arithmetic<std::plus<>>(size, "__add__", "__radd__");
  bind_arithmetic<std::minus<>>(size, "__sub__", "__rsub__");
  bind_arithmetic<std::multiplies<>>(size, "__mul__", "__rmul__");
  bind_arithmetic<std::divides<>>(size, "__floordiv__", "__rfloordiv__");

  nb::class_<StageLoops>(module, "StageLoops",
                         "One stage's loops. It stands for the stage's name too.")
      .def("__getitem__", &StageLoops::operator[], "loop"_a)
      .def("loops", &StageLoops::loops, "Outermost first.")
      .def("__repr__", [](const StageLoops& stage) { return stage.text(); });
  nb::class_<Loops>(module, "Loops", "Every loop of every stage. Prints as a tree.")
      .def("__getitem__", &Loops::operator[], "stage"_a)
      .def("stages", &Loops::stages, "Producers first.")
      .def("producers", &Loops::producers, "stage"_a, "Those that it reads, directly or not.")
      .def("__repr__", printed<Loops>);
}

std::vector<Name> names_in(const nb::args& args) {
  std::vector<Name> names;
  if (!nb::try_cast(args.size() == 1 && !nb::isinstance<nb::str>(args[0]) ? nb::object(args[0])
                                                                          : nb::object(args),
                    names))
    throw nb::type_error("a loop's name is a str");
  return names;
}

void bind_directives(nb::class_<Schedule>& s) {
  using S = Schedule;
  using N = const Name&;
  using Z = const Size&;
  s.def("fall_back", &S::fall_back)
      .def("resize", &S::resize, "name"_a, "size"_a)
      .def("split", &S::split, "loop"_a, "factor"_a)
      .def("split_into", &S::split_into, "loop"_a, "parts"_a)
      .def("tile", &S::tile, "a"_a, "b"_a, "a_size"_a, "b_size"_a)
      .def(
          "fuse", [](S& self, const nb::args& loops) { return self.fuse(names_in(loops)); },
          nb::sig("def fuse(self, *loops: str | StageLoops) -> str"))
      .def(
          "reorder", [](S& self, const nb::args& loops) { self.reorder(names_in(loops)); },
          nb::sig("def reorder(self, *loops: str | StageLoops) -> None"))
      .def("unroll", overload_cast<N>(&S::unroll), "loop"_a)
      .def("unroll", overload_cast<N, Z>(&S::unroll), "loop"_a, "count"_a)
      .def("vectorize", overload_cast<N>(&S::vectorize), "loop"_a)
      .def("vectorize", overload_cast<N, Z>(&S::vectorize), "loop"_a, "lanes"_a)
      .def("pipeline", &S::pipeline, "loop"_a, "depth"_a = 2)
      .def("parallel", &S::parallel, "loop"_a)
      .def("compute_at", &S::compute_at, "stage"_a, "loop"_a)
      .def("compute_with", &S::compute_with, "stage"_a, "loop"_a)
      .def("compute_inline", &S::compute_inline, "stage"_a)
      .def("buffer", &S::buffer, "tensor"_a)
      .def("buffer_at", &S::buffer_at, "tensor"_a, "loop"_a)
      .def("reuse_at", &S::reuse_at, "tensor"_a, "loop"_a)
      .def("rfactor", &S::rfactor, "loop"_a)
      .def("block", &S::block, "stage"_a)
      .def("keep_narrow", &S::keep_narrow, "stage"_a)
      .def("prepack", &S::prepack, "stage"_a)
      .def("tensorize", &S::tensorize, "loop"_a)
      .def("prefetch", &S::prefetch, "tensor"_a, "loop"_a, "distance"_a = 1)
      .def("stream", &S::stream, "stage"_a)
      .def("specialize", &S::specialize, "dimension"_a, "value"_a)
      .def("gpu_blocks", &S::gpu_blocks, "loop"_a)
      .def("gpu_threads", overload_cast<N>(&S::gpu_threads), "loop"_a)
      .def("gpu_threads", overload_cast<N, Z>(&S::gpu_threads), "loop"_a, "count"_a)
      .def("gpu_lanes", overload_cast<N>(&S::gpu_lanes), "loop"_a)
      .def("gpu_lanes", overload_cast<N, Z>(&S::gpu_lanes), "loop"_a, "count"_a)
      .def("gpu_tile", overload_cast<N, Z>(&S::gpu_tile), "loop"_a, "threads"_a)
      .def("gpu_tile", overload_cast<N, N, Z, Z>(&S::gpu_tile), "a"_a, "b"_a, "a_size"_a,
           "b_size"_a)
      .def("gpu_pack", &S::gpu_pack, "loop"_a, "threads"_a)
      .def("gpu_spread", &S::gpu_spread, "loop"_a, "threads"_a, "each"_a = 1)
      .def(
          "store_in",
          [](S& self, N stage, const std::string& memory) {
            self.store_in(stage, static_cast<Memory>(internal::parse_choice(
                                     "memory", memory, {"registers", "shared"})));
          },
          "stage"_a, "memory"_a)
      .def("compose", overload_cast<const std::string&, const std::string&>(&S::compose), "op"_a,
           "scope"_a = "")
      .def("compose", overload_cast<const S&, const std::string&>(&S::compose), "callee"_a,
           "scope"_a = "")
      .def(
          "compose",
          [](S& self, const nb::callable& callee, const std::string& scope) {
            self.compose([&](S& scoped) { callee(S(scoped)); }, scope);
          },
          "callee"_a, "scope"_a = "",
          nb::sig("def compose(self, callee: collections.abc.Callable[[Schedule], object], scope: "
                  "str = '') -> None"));
}

}  // namespace

void bind_schedules(nb::module_& module) {
  using Text = const std::string&;
  bind_parts(module);
  nb::class_<Schedule> s(module, "Schedule", "A log of directives for one kernel.");
  s.def("get_loops", &Schedule::get_loops)
      .def("lanes", &Schedule::lanes)
      .def("variant", overload_cast<Text, Text>(&Schedule::variant, nb::const_), "name"_a,
           "word"_a = "true")
      .def(
          "dtype",
          [](const Schedule& self, Text tensor) { return internal::name_of(self.dtype(tensor)); },
          "tensor"_a)
      .def("registers", &Schedule::registers)
      .def("has_matrix_unit", &Schedule::has_matrix_unit)
      .def("matrix_rows", &Schedule::matrix_rows)
      .def("knob", &Schedule::knob, "name"_a, "values"_a)
      .def("text", &Schedule::text)
      .def("__repr__", &Schedule::text)
      .def("load", &Schedule::load, "text"_a, "source"_a = "schedule")
      .def("lowered", &Schedule::lowered)
      .def("assembly", &Schedule::assembly)
      .def(
          "build",
          [](const Schedule& self) {
            return nb::module_::import_("halyard._operator")
                .attr("only_operator")(engine_of(self.build()));
          },
          nb::sig("def build(self) -> halyard._operator.Operator"));
  bind_directives(s);

  module.def("customize", [](Text name, Text dtype, Text target, Text isa,
                             const std::map<std::string, std::string>& variant,
                             const std::map<std::string, int>& knobs) {
    return customize(name, {internal::parse_dtype(dtype), target, isa, variant, knobs});
  });
}

}  // namespace halyard::python
