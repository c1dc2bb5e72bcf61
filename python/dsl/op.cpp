// Op, and the tensors and elements that it gives.
#include "dsl/internal/frontend/builder.h"
#include "python/dsl/dsl.h"

namespace halyard::python {
namespace {

using internal::Builder;
using Text = const std::string&;
using Words = std::vector<std::string>;
using Size = std::variant<std::string, Expr>;

thread_local Builder* defining = nullptr;

std::string place_in(nb::handle code, nb::handle line) {
  return nb::str("{}, line {}").format(code.attr("co_filename"), line).c_str();
}

void note_place(Text name) {
  const nb::object frame = nb::module_::import_("sys").attr("_getframe")();
  if (defining != nullptr)
    defining->places[name] = place_in(frame.attr("f_code"), frame.attr("f_lineno"));
}

// After a call that has defined a stage.
void note_stage() {
  if (defining != nullptr && !defining->definition.stages.empty())
    note_place(defining->definition.stages.back().name);
}

void run(const nb::callable& function, Op op) {
  const Halide::Internal::ScopedValue scope(defining, &Builder::of(op));
  const nb::object code = nb::getattr(function, "__code__", nb::none());
  if (!code.is_none()) defining->places[""] = place_in(code, code.attr("co_firstlineno"));
  function(op);
}

// What `t[i] += term` assigns to t[i]. Anywhere else, it is just their sum.
struct Increment : Expr {
  Element element;
  Expr term;
};

void assign(const Element& element, nb::handle value) {
  const auto* increment = nb::isinstance<Increment>(value) ? nb::cast<Increment*>(value) : nullptr;
  if (increment != nullptr && Halide::Internal::graph_equal(increment->element, element)) {
    element += increment->term.type().is_bool() ? cast<int>(increment->term) : increment->term;
  } else if (Expr e; nb::try_cast(value, e)) {
    element = e;
  } else {
    throw nb::type_error(
        fmt::format("cannot assign a {} to an element", nb::inst_name(value).c_str()).c_str());
  }
  note_stage();
}

// A list among the indices stands for its items.
void append_index(Index& index, nb::handle key) {
  if (nb::isinstance<nb::tuple>(key) || nb::isinstance<nb::list>(key)) {
    for (const nb::handle item : key) append_index(index, item);
  } else if (!nb::try_cast(key, index.emplace_back())) {
    throw nb::type_error(
        fmt::format("an index is a {}: a tensor takes an expression for each axis, "
                    "and one for all of `...`",
                    nb::inst_name(key).c_str())
            .c_str());
  }
}

Element element_of(const Tensor& tensor, nb::handle key) {
  Index index;
  append_index(index, key);
  return tensor(index);
}

template <class... Arguments>
auto defines(void (Element::*method)(Arguments...) const) {
  return [method](const Element& self, Arguments... arguments) {
    (self.*method)(arguments...);
    note_stage();
  };
}

void bind_tensors(nb::module_& m) {
  using Step = const std::function<Index(const Index&)>&;
  nb::class_<Loop, Expr> loop(m, "Loop");
  nb::class_<Param, Expr>(m, "Param").def("exact", &Param::exact).def("is_", &Param::is, "word"_a);
  nb::class_<Increment, Expr> increment(m, "_Increment");

  nb::class_<Element, Expr> element(m, "Element", "Use it as a value, or define a stage with it.");
  element
      .def(
          "__iadd__",
          [](const Element& self, const Expr& term) { return Increment{self + term, self, term}; },
          nb::is_operator(), nb::sig("def __iadd__(self, term: Expr, /) -> Element"))
      .def("__getitem__", &Element::operator[], "component"_a)
      .def("__getitem__", [](const Element& self, const nb::ellipsis&) { return self; })
      .def("__setitem__",
           [](const Element& self, const nb::ellipsis&, nb::handle value) { assign(self, value); })
      .def("maximize", defines(&Element::maximize), "value"_a)
      .def("minimize", defines(&Element::minimize), "value"_a)
      .def("fold", defines(&Element::fold), "initial"_a, "step"_a, "integers"_a = false)
      .def("reduce", defines(&Element::reduce), "reducer"_a, "term"_a)
      .def("scan", defines<const Loop&, const Reducer&, const Index&>(&Element::scan), "loop"_a,
           "reducer"_a, "term"_a)
      .def("scan", defines<const Loop&, const Index&, Step>(&Element::scan), "loop"_a, "initial"_a,
           "step"_a)
      .def("result", &Element::result)
      .def("in_range", &Element::in_range)
      .def("where", &Element::where, "condition"_a, "Assign to it as t[i].where(c)[...] = e.")
      .def("between", &Element::between, "loop"_a, "first"_a, "end"_a)
      .def("until", &Element::until, "loop"_a, "end"_a);

  nb::class_<Tensor> tensor(m, "Tensor", "An input, an output or a stage.");
  tensor.def("__getitem__", element_of, "index"_a)
      .def("__setitem__", [](const Tensor& self, nb::handle key,
                             nb::handle value) { assign(element_of(self, key), value); })
      .def("present", &Tensor::present)
      .def("rounded", &Tensor::rounded, "value"_a);
  // Python would otherwise iterate over them by indexing.
  element.attr("__iter__") = nb::none();
  tensor.attr("__iter__") = nb::none();
}

Type to_type(nb::handle type) {
  return type.is_none() ? T : nb::isinstance<Type>(type) ? nb::cast<Type>(type) : to_dtype(type);
}

Extent to_extent(const std::optional<Size>& size) {
  if (!size) return {};
  return size->index() == 0 ? Extent(std::get<0>(*size).c_str()) : Extent(std::get<1>(*size));
}

void bind_declaration(nb::class_<Op>& op, const char* name, decltype(&Op::input) declare) {
  using View = const std::optional<Expr>&;
  const auto with_options =
      [declare](Op& self, Text tensor, Text shape, nb::handle type, std::optional<double> absent,
                bool broadcast, bool broadcast_rows, Text innermost, bool constant, View last_axis,
                View along, View inner_size, const std::optional<Tensor>& in_place,
                bool after_params, const std::optional<Encoding>& encoding) {
        std::optional<Innermost> stride;
        if (!innermost.empty()) {
          stride = static_cast<Innermost>(
              internal::parse_choice("innermost", innermost, {"unit", "mostly_unit", "any"}));
        }
        note_place(tensor);
        return (self.*declare)(tensor, shape,
                               {to_type(type), absent, broadcast, broadcast_rows, stride, constant,
                                last_axis.value_or(Expr()), along.value_or(Expr()),
                                inner_size.value_or(Expr()), in_place, after_params, encoding});
      };
  op.def(name, with_options, "name"_a, "shape"_a, nb::kw_only(), "type"_a = nb::none(),
         "absent"_a = nb::none(), "broadcast"_a = false, "broadcast_rows"_a = false,
         "innermost"_a = "", "constant"_a = false, "last_axis"_a = nb::none(),
         "along"_a = nb::none(), "inner_size"_a = nb::none(), "in_place"_a = nb::none(),
         "after_params"_a = false, "encoding"_a = nb::none());
}

void bind_signature(nb::class_<Op>& op) {
  using nb::overload_cast;
  const auto name = "name"_a, fallback = "fallback"_a, words = "words"_a;
  const auto doc = ("doc"_a = "");
  bind_declaration(op, "input", &Op::input);
  bind_declaration(op, "output", &Op::output);
  bind_declaration(op, "inout", &Op::inout);
  op.def(
        "indices",
        [](Op& self, Text tensor, Text shape, const std::optional<Size>& below, bool negative,
           bool optional, bool after_params, bool offsets) {
          return self.indices(tensor, shape,
                              {to_extent(below), negative, optional, after_params, offsets});
        },
        name, "shape"_a, nb::kw_only(), "below"_a = nb::none(), "negative"_a = false,
        "optional"_a = false, "after_params"_a = false, "offsets"_a = false)
      .def(
          "limit_check",
          [](Op& self, const Tensor& indices, const Tensor& lengths, const Size& per) {
            self.limit_check(indices, lengths, to_extent(per));
          },
          "indices"_a, "lengths"_a, "per"_a = 1)
      .def("describe", &Op::describe, "text"_a)
      .def("relax_order", &Op::relax_order)
      .def("allow_int8", &Op::allow_int8)
      .def(
          "sliding_window",
          [](Op& self, const Expr& batch, const Index& down, const Index& across) {
            const auto axis = [](const Index& a) -> Op::WindowAxis {
              if (a.size() != 6)
                throw Error("an axis is (input, output, stride, before, after, span)");
              return {a[0], a[1], a[2], a[3], a[4], a[5]};
            };
            self.sliding_window(batch, axis(down), axis(across));
          },
          "batch"_a, "down"_a, "across"_a)
      .def(
          "types",
          [](Op& self, const std::vector<nb::object>& allowed) {
            std::vector<DType> types;
            std::ranges::transform(allowed, std::back_inserter(types), to_dtype);
            self.types(types);
          },
          "allowed"_a)
      .def(
          "type",
          [](Op& self, Text variable, const std::vector<nb::object>& allowed, nb::handle under) {
            std::vector<Type> types;
            std::ranges::transform(allowed, std::back_inserter(types), to_type);
            return self.type(variable, types,
                             under.is_none() ? std::nullopt : std::optional(to_dtype(under)));
          },
          name, "allowed"_a, "only_under"_a = nb::none())
      .def("param", overload_cast<Text, bool, Text>(&Op::param), name, fallback, doc)
      .def("param", overload_cast<Text, int, Text>(&Op::param), name, "fallback"_a.noconvert(), doc)
      .def("param", overload_cast<Text, double, Text>(&Op::param), name, fallback, doc)
      .def("param", overload_cast<Text, Required, Text>(&Op::param), name, fallback, doc)
      .def("param", overload_cast<Text, const Expr&, Text>(&Op::param), name, fallback, doc)
      .def("choice", &Op::choice, name, words, doc)
      .def("variant", overload_cast<Text, bool, Text>(&Op::variant), name, fallback, doc)
      .def("variant", overload_cast<Text, const Words&, Text>(&Op::variant), name, words, doc)
      .def("variant", overload_cast<Text, Required, const Words&, Text>(&Op::variant), name,
           fallback, words, doc)
      .def("encoding", &Op::encoding, name, "encodings"_a, doc)
      .def(
          "list",
          [](Op& self, Text list, const std::vector<std::optional<int>>& values, Text text) {
            return self.list(list, values, text);
          },
          name, fallback, doc)
      .def(
          "path",
          [](Op& self, const nb::typed<nb::dict, std::string, std::optional<Expr>>& conditions) {
            std::vector<Op::Path> paths;
            for (const auto [path, condition] : conditions)
              paths.push_back({nb::cast<std::string>(path),
                               condition.is_none() ? Expr() : nb::cast<Expr>(condition)});
            return self.path(paths);
          },
          "conditions"_a, "Takes each path's condition by its name. The last is None.")
      .def("dim", overload_cast<Text>(&Op::dim, nb::const_), "text"_a)
      .def("dim", overload_cast<Text, const Expr&>(&Op::dim), name, "value"_a)
      .def("require", &Op::require, "condition"_a, "message"_a);
}

}  // namespace

Halide::Type real_type() {
  return defining != nullptr ? defining->definition.real : Halide::Float(32);
}

void bind_op(nb::module_& m) {
  nb::class_<Type> type(m, "Type", "T, or another type variable.");
  nb::class_<Required> unset(m, "Required");
  m.attr("T") = Type();
  m.attr("required") = Required();
  for (const DType dtype : {f32, f16, bf16, f64, i32, i64, i16, u16, i8, u8})
    m.attr(internal::name_of(dtype).c_str()) = internal::name_of(dtype);
  m.attr("boolean") = internal::name_of(boolean);
  bind_tensors(m);

  nb::class_<Op> op(m, "Op", "The operator that is being defined.");
  bind_signature(op);
  op.def(
        "loops",
        [](Op& self, const nb::args& names) {
          nb::list loops;
          for (const nb::handle name : names) loops.append(self.loop(nb::cast<std::string>(name)));
          return nb::tuple(loops);
        },
        nb::sig("def loops(self, *names: str) -> tuple[Loop, ...]"))
      .def(
          "loop",
          [](Op& self, Text name, const std::optional<Size>& extent) {
            return self.loop(name, to_extent(extent));
          },
          "name"_a, "extent"_a = nb::none())
      .def(
          "reduce",
          [](Op& self, Text name, const Size& extent) {
            return self.reduce(name, to_extent(extent));
          },
          "name"_a, "extent"_a)
      .def("stage", nb::overload_cast<Text>(&Op::stage), "name"_a)
      .def("stage", nb::overload_cast<Text, const Tensor&>(&Op::stage), "name"_a, "output"_a)
      .def("size", &Op::size, "name"_a, "fallback"_a)
      .def("scope", &Op::scope, "name"_a);
  m.def("_run", run, "function"_a, "op"_a);
}

}  // namespace halyard::python
