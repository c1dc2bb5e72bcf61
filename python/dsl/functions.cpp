// The functions of expressions: Halide's, and those of dsl/math.h and ops/activation.h.
#include <numbers>

#include "base/numbers.h"
#include "base/text.h"
#include "dsl/math.h"
#include "ops/activation.h"
#include "python/dsl/dsl.h"

namespace halyard::python {
namespace {

using E = const Expr&;

Expr real(E e) { return e.type().is_float() ? e : cast(real_type(), e); }

Halide::Type value_type(nb::handle type) {
  const DType dtype = to_dtype(type);
  if (dtype == f16 || dtype == bf16) internal::fail("values are f32 or f64: use tensor.rounded()");
  const int bits = 8 * bytes_of(dtype);
  return dtype == boolean               ? Halide::Bool()
         : !is_integer(dtype)           ? Halide::Float(bits)
         : internal::is_unsigned(dtype) ? Halide::UInt(bits)
                                        : Halide::Int(bits);
}

Expr select_of(E condition, E then, E otherwise) {
  // A constant follows the other side, unless that would cut a real to an integer.
  const auto follows = [](E a, E b) {
    return Halide::Internal::is_const(a) && (b.type().is_float() || !a.type().is_float());
  };
  const Halide::Type type = follows(then, otherwise)   ? otherwise.type()
                            : follows(otherwise, then) ? then.type()
                                                       : (then + otherwise).type();
  return select(condition, cast(type, then), cast(type, otherwise));
}

Index expressions_of(const nb::args& arguments) {
  Index all;
  if (!nb::try_cast(arguments, all) || all.empty())
    throw nb::type_error("expected some expressions or numbers");
  return all;
}

Expr select_first(const nb::args& arguments) {
  const Index all = expressions_of(arguments);
  if (all.size() < 3 || all.size() % 2 == 0)
    throw nb::type_error("select() takes pairs of a condition and a value, and then a last value");
  Expr chosen = all.back();
  for (size_t i = all.size() - 1; i > 0; i -= 2) chosen = select_of(all[i - 2], all[i - 1], chosen);
  return chosen;
}

// Ours are in f32 alone.
template <Expr (*kFast)(E)>
Expr in_f32(E x) {
  if (real(x).type().bits() != 32) throw nb::type_error("this function takes f32, and not f64");
  return kFast(real(x));
}

Expr error_function(E x) {
  return with_derivative(erf(x), x, exp(-x * x) * (2 * std::numbers::inv_sqrtpi_v<float>));
}

}  // namespace

void bind_functions(nb::module_& m) {
  using Unary = Expr (*)(Expr);
  const std::initializer_list<std::pair<const char*, Unary>> halides = {
      {"sqrt", Halide::sqrt},     {"exp", Halide::exp},
      {"log", Halide::log},       {"sin", Halide::sin},
      {"cos", Halide::cos},       {"tan", Halide::tan},
      {"asin", Halide::asin},     {"acos", Halide::acos},
      {"atan", Halide::atan},     {"sinh", Halide::sinh},
      {"cosh", Halide::cosh},     {"tanh", Halide::tanh},
      {"asinh", Halide::asinh},   {"acosh", Halide::acosh},
      {"atanh", Halide::atanh},   {"floor", Halide::floor},
      {"ceil", Halide::ceil},     {"trunc", Halide::trunc},
      {"round", Halide::round},   {"is_nan", Halide::is_nan},
      {"is_inf", Halide::is_inf}, {"is_finite", Halide::is_finite}};
  for (const auto& [name, f] : halides) m.def(name, [f = f](E x) { return f(real(x)); }, "x"_a);
  const std::initializer_list<std::pair<const char*, Expr (*)(E)>> ours = {
      {"rsqrt", rsqrt},
      {"log1p", log1p},
      {"sin_turns", sin_turns},
      {"cos_turns", cos_turns},
      {"relu", relu},
      {"erf", in_f32<error_function>},
      {"exp_nonpositive", in_f32<exp_nonpositive>},
      {"sigmoid", in_f32<sigmoid>},
      {"hyperbolic_tangent", in_f32<hyperbolic_tangent>},
      {"normal_cdf", in_f32<normal_cdf>},
      {"silu", in_f32<silu>},
      {"gelu", in_f32<gelu>},
      {"gelu_tanh", in_f32<gelu_tanh>}};
  for (const auto& [name, f] : ours) m.def(name, [f = f](E x) { return f(real(x)); }, "x"_a);
  m.def("exp2_nonpositive", [](E x) { return exp2_nonpositive(real(x)); }, "x"_a);

  const auto a = "a"_a, b = "b"_a, x = "x"_a;
  m.def("abs", [](E e) { return cast(e.type(), abs(e)); }, x);
  m.def("min", [](E u, E v) { return min(u, v); }, a, b);
  m.def("max", [](E u, E v) { return max(u, v); }, a, b);
  m.def("clamp", [](E e, E low, E high) { return max(min(e, high), low); }, x, "low"_a, "high"_a);
  m.def("hypot", [](E u, E v) { return hypot(real(u), real(v)); }, a, b);
  m.def("atan2", [](E u, E v) { return atan2(real(u), real(v)); }, "y"_a, x);
  m.def("multiply_add", multiply_add, a, b, "c"_a);
  m.def("product", product, a, b);
  m.def("select", select_first, nb::sig("def select(*arguments: Expr | float) -> Expr"),
        "select(c, a, b) is a where c holds, and otherwise b. It may have more pairs of c and a.");
  m.def("branch", branch, "condition"_a, "then"_a, "otherwise"_a);
  m.def("cast", [](nb::handle type, E e) { return cast(value_type(type), e); }, "type"_a, x);
  m.def(
      "reinterpret", [](nb::handle type, E e) { return reinterpret(value_type(type), e); },
      "type"_a, x);
  m.def("likely", [](E e) { return likely(e); }, x);
  m.def("known_below", known_below, "index"_a, "extent"_a);
  m.def("unflatten", unflatten, "index"_a, "outer"_a, "inner"_a);
  m.def("with_derivative", with_derivative, "value"_a, x, "derivative"_a);
  m.def(
      "scatter", [](const nb::args& all) { return Halide::scatter(expressions_of(all)); },
      nb::sig("def scatter(*indices: Expr | int) -> Expr"));
  m.def(
      "gather", [](const nb::args& all) { return Halide::gather(expressions_of(all)); },
      nb::sig("def gather(*values: Expr | float) -> Expr"));
}

}  // namespace halyard::python
