#include "python/bindings/schedule.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <sstream>

#include "base/text.h"
#include "dsl/internal/schedule/declaration.h"
#include "dsl/internal/schedule/directives.h"
#include "dsl/schedule.h"
#include "python/bindings/casters.h"
#include "python/bindings/engines.h"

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

nb::str in_notebook(const char* function, const auto&... texts) {
  return nb::str(nb::module_::import_("halyard._notebook").attr(function)(texts...));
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

void bind_loops(nb::module_& module) {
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
      .def("__repr__", printed<Loops>)
      .def("_repr_html_", [](const Loops& loops) { return in_notebook("loops", printed(loops)); });
  nb::class_<Microkernel>(module, "Microkernel", "The tile that tensorize() takes.")
      .def_ro("instruction", &Microkernel::instruction)
      .def_ro("rows", &Microkernel::rows)
      .def_ro("cols", &Microkernel::cols)
      .def_ro("interleave", &Microkernel::interleave);
}

using internal::Declaration;

std::string signature_of(const Declaration& directive) {
  constexpr std::array kTypes = {"{}: str | StageLoops", "*{}: str | StageLoops", "{}: int | Size",
                                 "{}: int | Size = ..."};
  constexpr std::array kResults = {"None", "str", "list[str]", "StageLoops"};
  std::string text = "def " + directive.name + "(self";
  for (const auto& [name, kind] : directive.parameters)
    text += ", " + fmt::format(fmt::runtime(kTypes[static_cast<int>(kind)]), name);
  return text + ") -> " + kResults[static_cast<int>(directive.result)];
}

// Arguments that do not fit are left to the directive's other forms, and then to nanobind's
// TypeError.
template <class T>
T argument_as(nb::handle object) {
  nb::detail::make_caster<T> caster;
  if (!caster.from_python(object, 0, nullptr)) throw nb::next_overload();
  return static_cast<const T&>(caster);
}

nb::object apply(Schedule& s, const Declaration& directive, const nb::args& args,
                 const nb::kwargs& keywords) {
  using enum Declaration::Kind;
  std::vector<Name> names;
  std::vector<Size> sizes;
  size_t given = 0, named = 0;
  for (const auto& [word, kind] : directive.parameters) {
    if (kind == loops) {
      const bool in_list = args.size() == 1 && !nb::isinstance<nb::str>(args[0]);
      for (const nb::handle loop : in_list ? nb::object(args[0]) : nb::object(args))
        names.push_back(argument_as<Name>(loop));
      given = args.size();
      continue;
    }
    nb::object value;
    if (given < args.size()) {
      value = args[given++];
    } else if (keywords.contains(word.c_str())) {
      value = keywords[word.c_str()];
      ++named;
    } else if (kind == optional_size) {
      break;
    } else {
      throw nb::next_overload();
    }
    kind == name ? names.push_back(argument_as<Name>(value))
                 : sizes.push_back(argument_as<Size>(value));
  }
  if (given != args.size() || named != keywords.size()) throw nb::next_overload();

  const std::vector<Name> made = s.apply(directive.name, names, sizes);
  switch (directive.result) {
    case Declaration::Result::loop: return nb::cast(made[0]);
    case Declaration::Result::names: return nb::cast(made);
    case Declaration::Result::stage: return nb::cast(s.get_loops()[made[0]]);
    default: return nb::none();
  }
}

std::vector<std::array<Name, 2>> store(Schedule& s, const Name& stage, bool narrow,
                                       const std::vector<std::string>& order,
                                       const std::vector<std::pair<std::string, Size>>& blocks,
                                       int swizzle, const std::optional<std::string>& space,
                                       bool packed, int buffers) {
  Storage storage{
      .narrow = narrow, .order = order, .swizzle = swizzle, .packed = packed, .buffers = buffers};
  for (const auto& [loop, size] : blocks) storage.blocks.push_back({loop, size});
  if (space) storage.space = internal::parse_memory(*space);
  std::vector<std::array<Name, 2>> loops;
  for (const auto& [outer, inner] : s.store(stage, storage)) loops.push_back({outer, inner});
  return loops;
}

void bind_directives(nb::class_<Schedule>& s) {
  using S = Schedule;
  for (const Declaration& directive : internal::declarations()) {
    s.def(
        directive.name.c_str(),
        [&directive](S& self, const nb::args& args, const nb::kwargs& keywords) {
          return apply(self, directive, args, keywords);
        },
        nb::sig(signature_of(directive).c_str()));
  }
  s.def("apply", &S::apply, "directive"_a, "names"_a, "sizes"_a = nb::tuple())
      .def("store", store, "stage"_a, nb::kw_only(), "narrow"_a = false, "order"_a = nb::tuple(),
           "blocks"_a = nb::tuple(), "swizzle"_a = 0, "space"_a = nb::none(), "packed"_a = false,
           "buffers"_a = 1)
      .def(
          "choose",
          [](S& self, const std::vector<nb::callable>& alternatives) {
            std::vector<std::function<void()>> all;
            all.reserve(alternatives.size());
            for (const nb::callable& alternative : alternatives)
              all.emplace_back([&] { alternative(); });
            self.choose(all);
          },
          "alternatives"_a,
          nb::sig("def choose(self, alternatives: "
                  "collections.abc.Sequence[collections.abc.Callable[[], object]]) -> None"))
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
  bind_loops(module);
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
      .def(
          "microkernel",
          [](const Schedule& self, Text operands) {
            return self.microkernel(internal::parse_dtype(operands));
          },
          "operands"_a)
      .def("has_matrix_unit", &Schedule::has_matrix_unit)
      .def("matrix_rows", &Schedule::matrix_rows)
      .def("knob", &Schedule::knob, "name"_a, "values"_a)
      .def("text", &Schedule::text)
      .def("__repr__", &Schedule::text)
      .def("_repr_html_",
           [](const Schedule& self) {
             return in_notebook("schedule", printed(self.get_loops()), self.text());
           })
      .def("load", &Schedule::load, "text"_a, "source"_a = "schedule")
      .def("notes", &Schedule::notes, "What is likely to be slow.")
      .def("lowered", &Schedule::lowered)
      .def("assembly", &Schedule::assembly)
      .def(
          "build",
          [](const Schedule& self) {
            const auto engine = [&] {
              const nb::gil_scoped_release released;
              return engine_of(self.build());
            }();
            return nb::module_::import_("halyard._operator").attr("only_operator")(engine);
          },
          nb::sig("def build(self) -> halyard._operator.Operator"));
  bind_directives(s);
  bind_recipes(module);
}

}  // namespace halyard::python
