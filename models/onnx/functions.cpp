#include "models/onnx/functions.h"

#include <cmath>
#include <numbers>

#include "dsl/internal/codegen/elementary.h"
#include "dsl/math.h"
#include "ops/activation.h"

namespace halyard::graph::internal {
namespace {

using Numbers = const double*;
using Integers = const int64_t*;
using Exprs = const Expr*;

// For what is spelt alike in C++ and in Halide.
template <class F>
constexpr Pointwise both(F, bool commutes = false) {
  return {[](Numbers x) -> double { return F()(x); }, [](Exprs x) -> Expr { return F()(x); },
          commutes};
}

template <class F>
constexpr Pointwise comparison(F f, bool commutes = false) {
  Pointwise forms = both(f, commutes);
  forms.evaluate_whole = [](Integers x) -> int64_t { return F()(x); };
  return forms;
}

// Whole numbers wrap around, which in C++ and in Halide only unsigned ones do.
template <class F>
constexpr Pointwise arithmetic(F, bool commutes = false) {
  return {[](Numbers x) { return F()(x[0], x[1]); },
          [](Exprs x) -> Expr {
            using Halide::cast;
            return x[0].type().is_float() ? F()(x[0], x[1])
                                          : F()(cast<uint64_t>(x[0]), cast<uint64_t>(x[1]));
          },
          commutes,
          [](Integers x) -> int64_t {
            return F()(static_cast<uint64_t>(x[0]), static_cast<uint64_t>(x[1]));
          }};
}

int64_t negated(int64_t n) { return static_cast<int64_t>(0 - static_cast<uint64_t>(n)); }

// Cut towards zero.
int64_t quotient(Integers x) {
  if (x[1] == 0) fail("it divides a whole number by 0");
  return x[1] == -1 ? negated(x[0]) : x[0] / x[1];
}

// With the divisor's sign.
int64_t whole_remainder(Integers x) {
  if (x[1] == 0) fail("it divides a whole number by 0");
  const int64_t rest = x[1] == -1 ? 0 : x[0] % x[1];
  return rest != 0 && (rest < 0) != (x[1] < 0) ? rest + x[1] : rest;
}

double real_remainder(Numbers x) {
  const double rest = std::fmod(x[0], x[1]);
  return rest == 0 ? std::copysign(0.0, x[1]) : (rest < 0) != (x[1] < 0) ? rest + x[1] : rest;
}

int64_t whole_power(Integers x) {
  uint64_t result = 1, square = x[0];
  for (uint64_t n = x[1] < 0 ? negated(x[1]) : x[1]; n != 0; n /= 2, square *= square)
    result *= n % 2 != 0 ? square : 1;
  if (x[1] < 0 && x[0] == 0) fail("it raises 0 to a negative power");
  return x[1] < 0 && x[0] != 1 && x[0] != -1 ? 0 : static_cast<int64_t>(result);
}

const std::vector<Function> kFunctions = {
    {"Add", 2, Takes::any, arithmetic(std::plus(), true)},
    {"Sub", 2, Takes::any, arithmetic(std::minus())},
    {"Mul", 2, Takes::any, arithmetic(std::multiplies(), true)},
    {"Div",
     2,
     Takes::reals,
     {[](Numbers x) { return x[0] / x[1]; }, [](Exprs x) { return x[0] / x[1]; }, false, quotient}},
    {"Pow",
     2,
     Takes::reals,
     {[](Numbers x) { return std::pow(x[0], x[1]); }, [](Exprs x) { return pow(x[0], x[1]); },
      false, whole_power}},
    {"Neg",
     1,
     Takes::any,
     {[](Numbers x) { return -x[0]; },
      [](Exprs x) { return x[0].type().is_float() ? -x[0] : 0 - Halide::cast<uint64_t>(x[0]); },
      false, [](Integers x) { return negated(x[0]); }}},
    {"Reciprocal", 1, Takes::reals, both([](auto x) { return 1 / x[0]; })},
    {"Sqrt", 1, Takes::reals, both([](auto x) { return sqrt(x[0]); })},
    {"Floor", 1, Takes::reals, both([](auto x) { return floor(x[0]); })},
    {"Ceil", 1, Takes::reals, both([](auto x) { return ceil(x[0]); })},
    {"Equal", 2, Takes::comparison, comparison([](auto x) { return x[0] == x[1]; }, true)},
    {"Less", 2, Takes::comparison, comparison([](auto x) { return x[0] < x[1]; })},
    {"LessOrEqual", 2, Takes::comparison, comparison([](auto x) { return x[0] <= x[1]; })},
    {"Greater", 2, Takes::comparison, comparison([](auto x) { return x[1] < x[0]; })},
    {"GreaterOrEqual", 2, Takes::comparison, comparison([](auto x) { return x[1] <= x[0]; })},
    {"And", 2, Takes::comparison, both([](auto x) { return x[0] != 0 && x[1] != 0; }, true)},
    {"Or", 2, Takes::comparison, both([](auto x) { return x[0] != 0 || x[1] != 0; }, true)},
    {"Not", 1, Takes::comparison, both([](auto x) { return x[0] == 0; })},
    {"IsNaN",
     1,
     Takes::comparison,
     {[](Numbers x) -> double { return std::isnan(x[0]); },
      [](Exprs x) { return is_nan(Halide::cast<float>(x[0])); }}},
    {"Abs",
     1,
     Takes::any,
     {[](Numbers x) { return std::abs(x[0]); }, [](Exprs x) { return abs(x[0]); }, false,
      [](Integers x) { return x[0] < 0 ? negated(x[0]) : x[0]; }}},
    {"Min",
     2,
     Takes::any,
     {[](Numbers x) { return std::isnan(x[1]) ? x[1] : std::min(x[0], x[1]); },
      [](Exprs x) { return min(x[0], x[1]); }, true,
      [](Integers x) { return std::min(x[0], x[1]); }}},
    {"Max",
     2,
     Takes::any,
     {[](Numbers x) { return std::isnan(x[1]) ? x[1] : std::max(x[0], x[1]); },
      [](Exprs x) { return max(x[0], x[1]); }, true,
      [](Integers x) { return std::max(x[0], x[1]); }}},
    {"Exp", 1, Takes::reals, both([](auto x) { return exp(x[0]); })},
    {"Log", 1, Takes::reals, both([](auto x) { return log(x[0]); })},
    {"Expm1",
     1,
     Takes::reals,
     {[](Numbers x) { return std::expm1(x[0]); }, [](Exprs x) { return expm1_f32(x[0]); }}},
    {"Log1p",
     1,
     Takes::reals,
     {[](Numbers x) { return std::log1p(x[0]); }, [](Exprs x) { return log1p_f32(x[0]); }}},
    {"Sin", 1, Takes::reals, both([](auto x) { return sin(x[0]); })},
    {"Cos", 1, Takes::reals, both([](auto x) { return cos(x[0]); })},
    {"Tanh",
     1,
     Takes::reals,
     {[](Numbers x) { return std::tanh(x[0]); }, [](Exprs x) { return hyperbolic_tangent(x[0]); }}},
    {"Sigmoid",
     1,
     Takes::reals,
     {[](Numbers x) { return 1 / (1 + std::exp(-x[0])); }, [](Exprs x) { return sigmoid(x[0]); }}},
    {"Erf",
     1,
     Takes::reals,
     {[](Numbers x) { return std::erf(x[0]); }, [](Exprs x) { return erf(x[0]); }}},
    {"Relu",
     1,
     Takes::any,
     {[](Numbers x) { return x[0] < 0 ? 0 : x[0]; }, [](Exprs x) { return relu(x[0]); }, false,
      [](Integers x) { return std::max<int64_t>(x[0], 0); }}},
    {"Gelu",
     1,
     Takes::reals,
     {[](Numbers x) { return x[0] * std::erfc(-x[0] / std::numbers::sqrt2) / 2; },
      [](Exprs x) { return gelu(x[0]); }}},
};

const std::vector<Function> kHelpers = {
    {"Mod", 2, Takes::any, {real_remainder, nullptr, false, whole_remainder}},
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
    [](Exprs x) { return select(x[0] == -INFINITY, INFINITY, x[0] == 0, 0.0f, sqrt(x[0])); }};

constexpr Pointwise kWhere = {[](Numbers x) { return x[0] != 0 ? x[1] : x[2]; },
                              [](Exprs x) { return select(x[0] != 0, x[1], x[2]); }, false,
                              [](Integers x) { return x[0] != 0 ? x[1] : x[2]; }};

}  // namespace

const std::vector<Function>& functions() { return kFunctions; }

Value node_of(std::string_view kind, const std::vector<Value>& inputs) {
  const auto found = std::ranges::find(kFunctions, kind, &Function::kind);
  const Function& f =
      found != kFunctions.end() ? *found : *std::ranges::find(kHelpers, kind, &Function::kind);
  expect_one_type(inputs);
  // Exporters divide shapes, and those are constants.
  if (f.takes == Takes::reals && !can_precompute(inputs, 0)) expect_real(inputs[0]);
  Value result = add_pointwise(f.kind, f.forms,
                               f.takes == Takes::comparison ? i64 : inputs[0].dtype(), inputs);
  if (!result.is_constant() && f.forms.lower == nullptr) fail("it is supported only on constants");
  return result;
}

Value half_power(const Value& x) { return add_pointwise("Sqrt", kHalfPower, x.dtype(), {x}); }

Value where(const Value& condition, const Value& then, const Value& otherwise) {
  expect_one_type({then, otherwise});
  return add_pointwise("Where", kWhere, then.dtype(), {condition, then, otherwise});
}

}  // namespace halyard::graph::internal
