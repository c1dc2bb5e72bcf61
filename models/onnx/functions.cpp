#include "models/onnx/functions.h"

#include <cmath>
#include <numbers>

#include "dsl/internal/codegen/elementary.h"
#include "dsl/math.h"
#include "ops/activation.h"

namespace halyard::graph::internal {
namespace {

using Numbers = const double*;
using Integers = const Whole*;
using Sizes = const Dim*;
using Exprs = const Expr*;

// For what is spelt alike in C++ and in Halide.
template <class F>
constexpr Pointwise both(F, bool commutes = false) {
  return {[](Numbers x) -> double { return F()(x); }, [](Exprs x) -> Expr { return F()(x); },
          commutes};
}

template <class F>
constexpr Pointwise comparison(F f, Dim (*sizes)(Sizes), bool commutes = false) {
  Pointwise forms = both(f, commutes);
  forms.evaluate_whole = [](Integers x) -> Whole { return F()(x); };
  forms.evaluate_sizes = sizes;
  return forms;
}

// For whole numbers only.
template <class F>
constexpr Pointwise bitwise(F) {
  return {nullptr, [](Exprs x) -> Expr { return F()(x); }, false,
          [](Integers x) -> Whole { return F()(x); }};
}

// They wrap around, which in C++ and in Halide only unsigned ones do.
Expr as_unsigned(const Expr& x) { return cast(Halide::UInt(x.type().bits()), x); }

template <class F>
constexpr Pointwise arithmetic(F, SizeOp real, bool commutes = false) {
  return {[](Numbers x) { return F()(x[0], x[1]); },
          [](Exprs x) -> Expr {
            return x[0].type().is_float() ? F()(x[0], x[1])
                                          : F()(as_unsigned(x[0]), as_unsigned(x[1]));
          },
          commutes,
          [](Integers x) {
            return static_cast<Whole>(
                F()(static_cast<__uint128_t>(x[0]), static_cast<__uint128_t>(x[1])));
          },
          [](Sizes x) { return F()(x[0], x[1]); },
          real};
}

constexpr Pointwise with_real_sizes(Pointwise forms, SizeOp op) {
  return forms.on_real_sizes = op, forms;
}

Whole divisor_in(Integers x) {
  if (x[1] == 0) fail("it divides a whole number by 0");
  return x[1];
}

Expr magnitude(const Expr& x) { return x.type().is_uint() ? x : abs(x); }

// Whole numbers are cut towards zero, where Halide and Dim round down.
Expr lower_quotient(Exprs x) {
  if (!x[0].type().is_int()) return x[0] / x[1];
  const Expr size = abs(x[0]) / abs(x[1]);
  return select((x[0] < 0) != (x[1] < 0), 0 - size, size);
}

Dim size_quotient(Sizes x) {
  const auto sign = [](const Dim& d) -> Dim {
    if (has_any_sign(d)) return 1 - (2 * is_less(d, 0));
    const bool is_negative = d.highest() <= 0 || (d.lowest() < 0 && typical(d) < 0);
    is_negative ? require_at_most(d, 0) : require_at_most(0, d);
    return is_negative ? -1 : 1;
  };
  const Dim a = sign(x[0]), b = sign(x[1]);
  if (!x[1].known()) require_at_most(1, x[1] * b);
  return x[0] * a / (x[1] * b) * a * b;
}

// With the divisor's sign.
template <class T>
T floored(T rest, T divisor) {
  return rest != 0 && (rest < 0) != (divisor < 0) ? rest + divisor : rest;
}

Expr lower_mod(Exprs x) {
  const Expr rest = x[0] % x[1];
  return x[0].type().is_int() ? select(x[1] < 0 && rest != 0, rest + x[1], rest) : rest;
}

Expr lower_fmod(Exprs x) {
  const Expr rest = cast(x[0].type(), magnitude(x[0]) % magnitude(x[1]));
  return select(x[0] < 0, 0 - rest, x[0] == 0 && rest == 0, x[0], rest);
}

Whole whole_power(Integers x) {
  __uint128_t result = 1, square = x[0];
  for (Whole n = x[1] < 0 ? -x[1] : x[1]; n != 0; n /= 2, square *= square)
    result *= n % 2 != 0 ? square : 1;
  if (x[1] < 0 && x[0] == 0) fail("it raises 0 to a negative power");
  return x[1] < 0 && x[0] != 1 && x[0] != -1 ? 0 : static_cast<Whole>(result);
}

bool is_f64(const Expr& x) { return x.type() == Halide::Float(64); }

// Kahan's: the error of exp or of 1 + x cancels in the ratio.
Expr expm1_f64(const Expr& x) {
  const Expr u = exp(x);
  return select(u == 1, x, abs(x) > 1, u - 1, (u - 1) * x / log(u));
}

const std::vector<Function> kFunctions = {
    {"Add", 2, Takes::any, arithmetic(std::plus(), SizeOp::real_add, true)},
    {"Sub", 2, Takes::any, arithmetic(std::minus(), SizeOp::real_subtract)},
    {"Mul", 2, Takes::any, arithmetic(std::multiplies(), SizeOp::real_multiply, true)},
    {"Div",
     2,
     Takes::any,
     {[](Numbers x) { return x[0] / x[1]; }, lower_quotient, false,
      [](Integers x) { return x[0] / divisor_in(x); }, size_quotient, SizeOp::real_divide}},
    {"Pow",
     2,
     Takes::any,
     {[](Numbers x) { return std::pow(x[0], x[1]); }, [](Exprs x) { return pow(x[0], x[1]); },
      false, whole_power}},
    {"Neg",
     1,
     Takes::any,
     {[](Numbers x) { return -x[0]; },
      [](Exprs x) { return x[0].type().is_float() ? -x[0] : 0 - as_unsigned(x[0]); }, false,
      [](Integers x) { return -x[0]; }, [](Sizes x) { return -x[0]; }}},
    {"Reciprocal", 1, Takes::reals, both([](auto x) { return 1 / x[0]; })},
    {"Sqrt", 1, Takes::reals,
     with_real_sizes(both([](auto x) { return sqrt(x[0]); }), SizeOp::real_sqrt)},
    {"Floor", 1, Takes::reals,
     with_real_sizes(both([](auto x) { return floor(x[0]); }), SizeOp::real_floor)},
    {"Ceil", 1, Takes::reals,
     with_real_sizes(both([](auto x) { return ceil(x[0]); }), SizeOp::real_ceil)},
    {"Round",
     1,
     Takes::reals,
     {[](Numbers x) { return std::nearbyint(x[0]); }, [](Exprs x) { return round(x[0]); }}},
    {"Sign",
     1,
     Takes::any,
     {[](Numbers x) { return x[0] > 0   ? 1
                             : x[0] < 0 ? -1
                                        : x[0]; },
      [](Exprs x) {
        return select(x[0] > 0, cast(x[0].type(), 1), x[0] < 0, cast(x[0].type(), -1), x[0]);
      },
      false, [](Integers x) { return std::clamp<Whole>(x[0], -1, 1); },
      [](Sizes x) { return min(max(x[0], -1), 1); }}},
    {"Equal", 2, Takes::comparison,
     comparison([](auto x) { return x[0] == x[1]; }, [](Sizes x) { return is_equal(x[0], x[1]); },
                true)},
    {"Less", 2, Takes::comparison,
     comparison([](auto x) { return x[0] < x[1]; }, [](Sizes x) { return is_less(x[0], x[1]); })},
    {"LessOrEqual", 2, Takes::comparison,
     comparison([](auto x) { return x[0] <= x[1]; },
                [](Sizes x) { return 1 - is_less(x[1], x[0]); })},
    {"Greater", 2, Takes::comparison,
     comparison([](auto x) { return x[1] < x[0]; }, [](Sizes x) { return is_less(x[1], x[0]); })},
    {"GreaterOrEqual", 2, Takes::comparison,
     comparison([](auto x) { return x[1] <= x[0]; },
                [](Sizes x) { return 1 - is_less(x[0], x[1]); })},
    {"And", 2, Takes::truths,
     comparison([](auto x) { return x[0] != 0 && x[1] != 0; },
                [](Sizes x) { return min(x[0], x[1]); }, true)},
    {"Or", 2, Takes::truths,
     comparison([](auto x) { return x[0] != 0 || x[1] != 0; },
                [](Sizes x) { return max(x[0], x[1]); }, true)},
    {"Xor", 2, Takes::truths,
     comparison([](auto x) { return (x[0] != 0) != (x[1] != 0); },
                [](Sizes x) { return 1 - is_equal(x[0], x[1]); }, true)},
    {"Not", 1, Takes::truths,
     comparison([](auto x) { return x[0] == 0; }, [](Sizes x) { return 1 - x[0]; })},
    {"BitwiseAnd", 2, Takes::wholes, bitwise([](auto x) { return x[0] & x[1]; })},
    {"BitwiseOr", 2, Takes::wholes, bitwise([](auto x) { return x[0] | x[1]; })},
    {"BitwiseXor", 2, Takes::wholes, bitwise([](auto x) { return x[0] ^ x[1]; })},
    {"BitwiseNot", 1, Takes::wholes, bitwise([](auto x) { return ~x[0]; })},
    {"IsNaN",
     1,
     Takes::comparison,
     {[](Numbers x) -> double { return std::isnan(x[0]); },
      [](Exprs x) { return is_nan(is_f64(x[0]) ? x[0] : Halide::cast<float>(x[0])); }}},
    {"Abs",
     1,
     Takes::any,
     {[](Numbers x) { return std::abs(x[0]); }, [](Exprs x) { return magnitude(x[0]); }, false,
      [](Integers x) { return x[0] < 0 ? -x[0] : x[0]; },
      [](Sizes x) { return max(x[0], -x[0]); }}},
    {"Min",
     2,
     Takes::any,
     {[](Numbers x) { return std::isnan(x[1]) ? x[1] : std::min(x[0], x[1]); },
      [](Exprs x) { return min(x[0], x[1]); }, true,
      [](Integers x) { return std::min(x[0], x[1]); }, [](Sizes x) { return min(x[0], x[1]); }}},
    {"Max",
     2,
     Takes::any,
     {[](Numbers x) { return std::isnan(x[1]) ? x[1] : std::max(x[0], x[1]); },
      [](Exprs x) { return max(x[0], x[1]); }, true,
      [](Integers x) { return std::max(x[0], x[1]); }, [](Sizes x) { return max(x[0], x[1]); }}},
    {"Tan", 1, Takes::reals, both([](auto x) { return tan(x[0]); })},
    {"Asin", 1, Takes::reals, both([](auto x) { return asin(x[0]); })},
    {"Acos", 1, Takes::reals, both([](auto x) { return acos(x[0]); })},
    {"Atan", 1, Takes::reals, both([](auto x) { return atan(x[0]); })},
    {"Sinh", 1, Takes::reals, both([](auto x) { return sinh(x[0]); })},
    {"Cosh", 1, Takes::reals, both([](auto x) { return cosh(x[0]); })},
    {"Asinh", 1, Takes::reals, both([](auto x) { return asinh(x[0]); })},
    {"Acosh", 1, Takes::reals, both([](auto x) { return acosh(x[0]); })},
    {"Atanh", 1, Takes::reals, both([](auto x) { return atanh(x[0]); })},
    {"Exp", 1, Takes::reals, both([](auto x) { return exp(x[0]); })},
    {"Log", 1, Takes::reals, both([](auto x) { return log(x[0]); })},
    {"Expm1",
     1,
     Takes::reals,
     {[](Numbers x) { return std::expm1(x[0]); },
      [](Exprs x) { return is_f64(x[0]) ? expm1_f64(x[0]) : expm1_f32(x[0]); }}},
    {"Log1p",
     1,
     Takes::reals,
     {[](Numbers x) { return std::log1p(x[0]); }, [](Exprs x) { return halyard::log1p(x[0]); }}},
    {"Sin", 1, Takes::reals, both([](auto x) { return sin(x[0]); })},
    {"Cos", 1, Takes::reals, both([](auto x) { return cos(x[0]); })},
    {"Tanh",
     1,
     Takes::reals,
     {[](Numbers x) { return std::tanh(x[0]); },
      [](Exprs x) { return is_f64(x[0]) ? tanh(x[0]) : hyperbolic_tangent(x[0]); }}},
    {"Sigmoid",
     1,
     Takes::reals,
     {[](Numbers x) { return 1 / (1 + std::exp(-x[0])); },
      [](Exprs x) { return is_f64(x[0]) ? 1 / (1 + exp(-x[0])) : sigmoid(x[0]); }}},
    {"Erf",
     1,
     Takes::reals,
     {[](Numbers x) { return std::erf(x[0]); }, [](Exprs x) { return erf(x[0]); }}},
    {"Relu",
     1,
     Takes::any,
     {[](Numbers x) { return x[0] < 0 ? 0 : x[0]; }, [](Exprs x) { return relu(x[0]); }, false,
      [](Integers x) { return std::max<Whole>(x[0], 0); }, [](Sizes x) { return max(x[0], 0); }}},
    {"Gelu",
     1,
     Takes::reals,
     {[](Numbers x) { return x[0] * std::erfc(-x[0] / std::numbers::sqrt2) / 2; },
      [](Exprs x) { return gelu(x[0]); }}},
};

const std::vector<Function> kHelpers = {
    {"Mod",
     2,
     Takes::any,
     {[](Numbers x) {
        const double rest = std::fmod(x[0], x[1]);
        return rest == 0 ? std::copysign(0.0, x[1]) : floored(rest, x[1]);
      },
      lower_mod, false, [](Integers x) { return floored(x[0] % divisor_in(x), x[1]); },
      [](Sizes x) { return x[0] % x[1]; }}},
    {"Fmod",
     2,
     Takes::any,
     {[](Numbers x) { return std::fmod(x[0], x[1]); }, lower_fmod, false,
      [](Integers x) { return x[0] % divisor_in(x); },
      [](Sizes x) { return x[0] - (size_quotient(x) * x[1]); }}},
    // The distance is from 0 to the bits of the type, less one.
    {"ShiftLeft",
     2,
     Takes::wholes,
     {nullptr, [](Exprs x) { return as_unsigned(x[0]) << as_unsigned(x[1]); }, false,
      [](Integers x) { return static_cast<Whole>(static_cast<__uint128_t>(x[0]) << x[1]); }}},
    {"ShiftRight",
     2,
     Takes::wholes,
     {nullptr, [](Exprs x) { return x[0] >> as_unsigned(x[1]); }, false,
      [](Integers x) { return x[0] >> x[1]; }}},
    {"GeluTanh",
     1,
     Takes::reals,
     {[](Numbers x) {
        // (1 + tanh(u)) / 2 would lose its digits where u is negative.
        const double u = std::sqrt(2 / std::numbers::pi) * (x[0] + 0.044715 * std::pow(x[0], 3));
        return x[0] / (1 + std::exp(-2 * u));
      },
      [](Exprs x) { return gelu_tanh(x[0]); }}},
};

constexpr Pointwise kHalfPower = {
    [](Numbers x) { return std::pow(x[0], 0.5); },
    [](Exprs x) { return select(x[0] == -INFINITY || x[0] == 0, abs(x[0]), sqrt(x[0])); },
    false,
    nullptr,
    nullptr,
    SizeOp::real_sqrt};

constexpr Pointwise kWhere = {[](Numbers x) { return x[0] != 0 ? x[1] : x[2]; },
                              [](Exprs x) { return select(x[0] != 0, x[1], x[2]); }, false,
                              [](Integers x) { return x[0] != 0 ? x[1] : x[2]; },
                              [](Sizes x) { return x[2] + (x[0] * (x[1] - x[2])); }};

const Function& find_function(std::string_view kind) {
  const auto found = std::ranges::find(kFunctions, kind, &Function::kind);
  return found != kFunctions.end() ? *found : *std::ranges::find(kHelpers, kind, &Function::kind);
}

}  // namespace

const std::vector<Function>& functions() { return kFunctions; }

const Pointwise& function_of(std::string_view kind) { return find_function(kind).forms; }

Value node_of(std::string_view kind, const std::vector<Value>& given) {
  const Function& f = find_function(kind);
  std::vector<Value> inputs = given;
  if (f.takes == Takes::truths) {
    for (Value& x : inputs) x = x.cast(boolean);
  }
  expect_one_type(inputs);
  const DType dtype = inputs[0].dtype();
  if (f.takes == Takes::reals) expect_real(inputs[0]);
  if (f.takes == Takes::wholes && !is_integer(dtype))
    fail("it takes whole numbers, and not {}", name_of(dtype));
  if (dtype == f64 && (kind == "Erf" || kind.starts_with("Gelu")) && !inputs[0].is_constant())
    throw Unsupported("the type f64");
  return add_pointwise(f.kind, f.forms, f.takes == Takes::comparison ? boolean : dtype, inputs);
}

Value half_power(const Value& x) { return add_pointwise("Sqrt", kHalfPower, x.dtype(), {x}); }

Value where(const Value& condition, const Value& then, const Value& otherwise) {
  expect_one_type({then, otherwise});
  if (const std::optional<double> truth = condition.uniform())
    return (*truth != 0 ? then : otherwise)
        .broadcast(
            broadcast_shape(condition.dims(), broadcast_shape(then.dims(), otherwise.dims())));
  return add_pointwise("Where", kWhere, then.dtype(), {condition.cast(boolean), then, otherwise});
}

}  // namespace halyard::graph::internal
