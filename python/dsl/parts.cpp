// What an operator can take from the built-in ones: reducers, encodings, attention and the rest.
#include "ops/attention.h"
#include "ops/gguf.h"
#include "ops/modulate.h"
#include "ops/norm.h"
#include "ops/product.h"
#include "ops/rope.h"
#include "python/bindings/callback.h"
#include "python/dsl/dsl.h"
#include "schedules/attention.h"
#include "schedules/matmul.h"

namespace halyard::python {
namespace {

// Only a name for some functions.
template <int>
struct Namespace {};

void bind_reducers(nb::module_& m) {
  using Values = Reducer::Values;
  nb::class_<Reducer>(m, "Reducer", nb::dynamic_attr(),
                      "An associative reduction whose state is a list of values.")
      .def(
          "__init__",
          [](nb::pointer_and_handle<Reducer> self, const nb::sequence& identity,
             const decltype(Reducer::merge)& merge, const decltype(Reducer::of_term)& of_term,
             const decltype(Reducer::finish)& finish) {
            new (self.p) Reducer{nb::cast<Values>(identity), merge, of_term, finish};
            self.h.attr("_arguments") = nb::make_tuple(identity, merge, of_term, finish);
          },
          "identity"_a, "merge"_a, "of_term"_a = nb::none(), "finish"_a = nb::none());
  nb::class_<Namespace<0>>(m, "reducers")
      .def_static("sum", reducers::sum, "zero"_a = 0.0)
      .def_static("maximum", reducers::maximum)
      .def_static("top_k", reducers::top_k, "k"_a)
      .def_static("argmax", reducers::argmax)
      .def_static("welford", reducers::welford)
      .def_static("softmax_base2", reducers::softmax_base2);
}

void bind_encodings(nb::module_& m) {
  nb::class_<EncodedBlock>(m, "EncodedBlock", "The bytes of one block.")
      .def("u8", &EncodedBlock::u8, "offset"_a)
      .def("i8", &EncodedBlock::i8, "offset"_a)
      .def("bits", &EncodedBlock::bits, "offset"_a, "first"_a, "count"_a)
      .def("f16", &EncodedBlock::f16, "offset"_a);
  nb::class_<Scaled>(m, "Scaled", "An element that is code * scale + offset.")
      .def(
          "__init__",
          [](Scaled* self, const Expr& code, const Expr& scale, const std::optional<Expr>& offset,
             const std::vector<int>& table) {
            new (self) Scaled{code, scale, offset.value_or(Expr()), table};
          },
          "code"_a, "scale"_a, "offset"_a = nb::none(), "table"_a = nb::tuple());
  using Decode = nb::typed<nb::callable, Scaled(EncodedBlock, Expr)>;
  nb::class_<Encoding>(m, "Encoding", nb::dynamic_attr(),
                       "Stores each so many values in so many bytes.")
      .def(
          "__init__",
          [](nb::pointer_and_handle<Encoding> self, const std::string& name, int values, int bytes,
             const Decode& decode) {
            self.h.attr("_arguments") = nb::make_tuple(name, values, bytes, decode);
            // Schedules call it too.
            new (self.p)
                Encoding{name, values, bytes, [kept = shared(decode)](EncodedBlock block, Expr i) {
                           const InPython in_python;
                           return nb::cast<Scaled>((*kept)(std::move(block), std::move(i)));
                         }};
          },
          "name"_a, "values"_a, "bytes"_a, "decode"_a)
      .def_ro("name", &Encoding::name);
  nb::class_<Namespace<1>>(m, "gguf")
      .def_static("format", gguf::format, "name"_a)
      .def_static("formats", gguf::formats);
}

void bind_attention(nb::module_& m) {
  using A = Attention;
  nb::class_<A> attention(m, "Attention", "Says which keys a query sees, and changes its scores.");
  nb::class_<A::At>(attention, "At", "Where a score is.")
      .def_ro("batch", &A::At::batch)
      .def_ro("head", &A::At::head)
      .def_ro("query", &A::At::query)
      .def_ro("key", &A::At::key);
  attention.def(nb::init<>()).def(nb::init<Op&>(), "op"_a).def_static("causal", A::causal);
  for (const auto& [name, heads] :
       {std::pair("q", &A::q), {"k", &A::k}, {"v", &A::v}, {"y", &A::y}})
    attention.def_rw(name, heads);
  for (const auto& [name, size] : {std::pair("batch", &A::batch),
                                   {"queries", &A::queries},
                                   {"keys", &A::keys},
                                   {"heads", &A::heads},
                                   {"key_heads", &A::key_heads},
                                   {"depth", &A::depth},
                                   {"value_depth", &A::value_depth}}) {
    attention.def_prop_rw(
        name,
        [size = size](const A& self) {
          if (!(self.*size).defined()) throw nb::attribute_error("this size has not been set");
          return self.*size;
        },
        [size = size](A& self, const Expr& value) { self.*size = value; });
  }
  attention.def_rw("visible", &A::visible)
      .def_rw("score", &A::score)
      .def_rw("logit", &A::logit)
      .def_rw("finish", &A::finish);
  m.def("attend", attend, "op"_a, "attention"_a);
  m.def("to_logit", to_logit, "score"_a);
}

// As Op.path takes them.
nb::typed<nb::dict, std::string, std::optional<Expr>> by_name(const std::vector<Op::Path>& paths) {
  nb::dict conditions;
  for (const auto& [name, condition] : paths)
    conditions[name.c_str()] = condition.defined() ? nb::cast(condition) : nb::none();
  return conditions;
}

}  // namespace

void bind_parts(nb::module_& m) {
  bind_reducers(m);
  bind_encodings(m);
  bind_attention(m);
  nb::class_<Activation>(m, "Activation", "Declares the parameter `activation`, and applies it.")
      .def(nb::init<Op&>(), "op"_a)
      .def("__call__", &Activation::operator(), "x"_a);
  m.def("apply_linear", apply_linear, "op"_a, "activation"_a, "x"_a, "weight"_a,
        "finish"_a = nb::none());
  m.def("inverse_rms", inverse_rms, "op"_a, "x"_a, "rows"_a, "n"_a, "eps"_a);
  m.def("standardize", standardize, "op"_a, "x"_a, "rows"_a, "col"_a, "n"_a, "eps"_a);
  m.def("modulate", modulate, "x"_a, "scale"_a, "shift"_a);
  m.def("rotate", rotate, "u"_a, "v"_a, "c"_a, "s"_a);
  m.def("matmul_paths", [](const Expr& rows) { return by_name(matmul_paths(rows)); }, "rows"_a);
  m.def("attention_paths", [](const Op& op) { return by_name(attention_paths(op)); }, "op"_a);
}

}  // namespace halyard::python
