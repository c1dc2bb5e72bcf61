// Expr and its operators, which follow Python where Halide differs: `/` never rounds.
#include "dsl/internal/ir/expressions.h"

#include "base/text.h"
#include "python/dsl/dsl.h"

namespace halyard::python {
namespace {

namespace ir = Halide::Internal;

Expr constant(nb::handle number) {
  if (nb::isinstance<nb::bool_>(number)) return ir::make_bool(nb::cast<bool>(number));
  if (PyIndex_Check(number.ptr()) == 0)
    return ir::make_const(real_type(), nb::cast<double>(number));
  const auto value = nb::cast<int64_t>(number);
  return ir::make_const(Halide::Int(Halide::Int(32).can_represent(value) ? 32 : 64), value);
}

Expr as_real(const Expr& e) { return e.type().is_float() ? e : cast(real_type(), e); }

// A number takes the type of the other operand, so that f64 keeps its digits.
Expr beside(const Expr& other, double number) {
  return ir::make_const(as_real(other).type(), number);
}

Expr beside(const Expr& other, int64_t number) {
  const bool fits = !other.type().is_bool() && other.type().can_represent(number);
  return fits ? ir::make_const(other.type(), number) : constant(nb::int_(number));
}

Expr power(const Expr& x, const Expr& n) {
  const double exponent = ir::as_const_float(n).value_or(NAN);
  if (exponent == 0.5) return sqrt(as_real(x));
  if (std::abs(exponent) <= 64 && exponent == std::floor(exponent))
    return pow(as_real(x), static_cast<int>(exponent));
  return ir::as_const_int(n) >= 0 ? pow(x, n) : pow(as_real(x), n);
}

// Even freeing an expression takes stack, so one that grows in a loop is refused on the way.
Expr checked(Expr e) {
  constexpr unsigned kInterval = 512;
  static thread_local unsigned made = 0;
  if (++made % kInterval == 0) internal::check_complexity(e);
  return e;
}

using Binary = Expr (*)(const Expr&, const Expr&);

template <class Number>
void bind_with(nb::class_<Expr>& expr, const std::string& name, Binary f, bool reflects) {
  expr.def(("__" + name + "__").c_str(),
           [f](const Expr& a, Number b) { return checked(f(a, beside(a, b))); },
           "other"_a.noconvert(), nb::is_operator());
  if (!reflects) return;
  expr.def(("__r" + name + "__").c_str(),
           [f](const Expr& b, Number a) { return checked(f(beside(b, a), b)); },
           "other"_a.noconvert(), nb::is_operator());
}

void bind_operator(nb::class_<Expr>& expr, const std::string& name, Binary f,
                   bool reflects = true) {
  bind_with<int64_t>(expr, name, f, reflects);
  bind_with<double>(expr, name, f, reflects);
  expr.def(("__" + name + "__").c_str(),
           [f](const Expr& a, const Expr& b) { return checked(f(a, b)); }, "other"_a,
           nb::is_operator());
  if (!reflects) return;
  expr.def(("__r" + name + "__").c_str(),
           [f](const Expr& b, const Expr& a) { return checked(f(a, b)); }, "other"_a,
           nb::is_operator());
}

}  // namespace

DType to_dtype(nb::handle type) {
  return internal::parse_dtype(nb::str(nb::getattr(type, "__name__", type)).c_str());
}

void bind_expressions(nb::module_& m) {
  using E = const Expr&;
  nb::class_<Expr> expr(m, "Expr", "A value that a kernel computes. Numbers convert to it.");
  expr.def(
          "__init__", [](Expr* self, nb::handle number) { new (self) Expr(constant(number)); },
          "number"_a)
      .def("__repr__", [](E e) { return internal::to_text(e); })
      .def("__bool__",
           [](E) -> bool {
             throw nb::type_error(
                 "an expression has no value until the kernel runs: use select() for `if`, & | ~ "
                 "for `and`, `or` and `not`, and min() and max() from halyard.dsl");
           })
      .def("__float__",
           [](E) -> double {
             throw nb::type_error(
                 "an expression has no value until the kernel runs: use the functions of "
                 "halyard.dsl, not those of math or NumPy");
           })
      .def("__neg__", [](E e) { return -e; })
      .def("__abs__", [](E e) { return cast(e.type(), abs(e)); })
      .def("__invert__", [](E e) { return e.type().is_bool() ? !e : ~e; });
  // So that NumPy's scalars leave an operator to us.
  expr.attr("__array_ufunc__") = nb::none();
  nb::implicitly_convertible<double, Expr>();

  bind_operator(expr, "add", [](E a, E b) { return a + b; });
  bind_operator(expr, "sub", [](E a, E b) { return a - b; });
  bind_operator(expr, "mul", [](E a, E b) { return a * b; });
  bind_operator(expr, "truediv",
                [](E a, E b) { return b.type().is_float() ? a / b : as_real(a) / b; });
  bind_operator(expr, "floordiv",
                [](E a, E b) { return (a / b).type().is_float() ? floor(a / b) : a / b; });
  bind_operator(expr, "mod", [](E a, E b) { return a % b; });
  bind_operator(expr, "pow", power);
  bind_operator(expr, "and", [](E a, E b) { return (a + b).type().is_bool() ? a && b : a & b; });
  bind_operator(expr, "or", [](E a, E b) { return (a + b).type().is_bool() ? a || b : a | b; });
  bind_operator(expr, "xor", [](E a, E b) { return a ^ b; });
  bind_operator(expr, "lshift", [](E a, E b) { return a << b; });
  bind_operator(expr, "rshift", [](E a, E b) { return a >> b; });
  bind_operator(expr, "eq", [](E a, E b) { return a == b; }, false);
  bind_operator(expr, "ne", [](E a, E b) { return a != b; }, false);
  bind_operator(expr, "lt", [](E a, E b) { return a < b; }, false);
  bind_operator(expr, "le", [](E a, E b) { return a <= b; }, false);
  bind_operator(expr, "gt", [](E a, E b) { return a > b; }, false);
  bind_operator(expr, "ge", [](E a, E b) { return a >= b; }, false);
  m.def("pow", power, "x"_a, "y"_a);
}

}  // namespace halyard::python
