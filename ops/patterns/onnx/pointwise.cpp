// The functions of elements. A truth value is a whole number, 0 or 1.
#include <cmath>
#include <numbers>

#include "dsl/math.h"
#include "ops/activation.h"
#include "ops/patterns/onnx/definitions.h"

namespace halyard::graph::internal {
namespace {

using Numbers = const double*;
using Exprs = const Expr*;

// For what is spelt alike in C++ and in Halide.
template <class F>
constexpr Pointwise both(F, bool commutes = false) {
  return {[](Numbers x) -> double { return F()(x); }, [](Exprs x) -> Expr { return F()(x); },
          commutes};
}

// Halide's own functions lose a NaN.
Expr keeping_nan(const Expr& x, const Expr& result) {
  return x.type().is_float() ? select(is_nan(x), x, result) : result;
}

enum class Takes : uint8_t { any, reals, comparison };

struct Function {
  const char* kind;
  int inputs;
  Takes takes;
  Pointwise forms;
};

const std::vector<Function> kFunctions = {
    {"Add", 2, Takes::any, both([](auto x) { return x[0] + x[1]; }, true)},
    {"Sub", 2, Takes::any, both([](auto x) { return x[0] - x[1]; })},
    {"Mul", 2, Takes::any, both([](auto x) { return x[0] * x[1]; }, true)},
    {"Div", 2, Takes::reals, both([](auto x) { return x[0] / x[1]; })},
    {"Pow", 2, Takes::reals, both([](auto x) { return pow(x[0], x[1]); })},
    {"Neg", 1, Takes::any, both([](auto x) { return x[0] * -1; })},
    {"Reciprocal", 1, Takes::reals, both([](auto x) { return 1 / x[0]; })},
    {"Sqrt", 1, Takes::reals, both([](auto x) { return sqrt(x[0]); })},
    {"Floor", 1, Takes::reals, both([](auto x) { return floor(x[0]); })},
    {"Ceil", 1, Takes::reals, both([](auto x) { return ceil(x[0]); })},
    {"Equal", 2, Takes::comparison, both([](auto x) { return x[0] == x[1]; }, true)},
    {"Less", 2, Takes::comparison, both([](auto x) { return x[0] < x[1]; })},
    {"LessOrEqual", 2, Takes::comparison, both([](auto x) { return x[0] <= x[1]; })},
    {"Greater", 2, Takes::comparison, both([](auto x) { return x[1] < x[0]; })},
    {"GreaterOrEqual", 2, Takes::comparison, both([](auto x) { return x[1] <= x[0]; })},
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
     {[](Numbers x) { return std::abs(x[0]); }, [](Exprs x) { return abs(x[0]); }}},
    {"Min",
     2,
     Takes::any,
     {[](Numbers x) { return std::isnan(x[1]) ? x[1] : std::min(x[0], x[1]); },
      [](Exprs x) { return keeping_nan(x[1], select(x[1] < x[0], x[1], x[0])); }, true}},
    {"Max",
     2,
     Takes::any,
     {[](Numbers x) { return std::isnan(x[1]) ? x[1] : std::max(x[0], x[1]); },
      [](Exprs x) { return keeping_nan(x[1], select(x[0] < x[1], x[1], x[0])); }, true}},
    {"Exp",
     1,
     Takes::reals,
     {[](Numbers x) { return std::exp(x[0]); },
      [](Exprs x) {
        // The square of half the power reaches both ends of the range.
        const Expr half = exp_nonpositive(-0.5f * abs(x[0])),
                   root = select(x[0] < 0, half, 1 / half);
        return root * root;
      }}},
    {"Log",
     1,
     Takes::reals,
     {[](Numbers x) { return std::log(x[0]); },
      [](Exprs x) { return select(x[0] < INFINITY, log(x[0]), x[0]); }}},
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
     {[](Numbers x) { return std::erf(x[0]); },
      [](Exprs x) { return 2 * normal_cdf(x[0] * std::numbers::sqrt2_v<float>) - 1; }}},
    {"Relu",
     1,
     Takes::any,
     {[](Numbers x) { return x[0] < 0 ? 0 : x[0]; }, [](Exprs x) { return relu(x[0]); }}},
    {"Gelu",
     1,
     Takes::reals,
     {[](Numbers x) { return x[0] * std::erfc(-x[0] / std::numbers::sqrt2) / 2; },
      [](Exprs x) { return gelu(x[0]); }}},
    {"GeluTanh",
     1,
     Takes::reals,
     {[](Numbers x) {
        return x[0] *
               (1 + std::tanh(std::sqrt(2 / std::numbers::pi) *
                              (x[0] + 0.044715 * std::pow(x[0], 3)))) /
               2;
      },
      [](Exprs x) { return gelu_tanh(x[0]); }}},
};

constexpr Pointwise kWhere = {[](Numbers x) { return x[0] != 0 ? x[1] : x[2]; },
                              [](Exprs x) { return select(x[0] != 0, x[1], x[2]); }};

Value node_of(std::string_view kind, const std::vector<Value>& inputs) {
  const Function& f = *std::ranges::find(kFunctions, kind, &Function::kind);
  expect_one_type(inputs);
  // Exporters divide shapes, and those are constants.
  if (f.takes == Takes::reals && !can_fold(inputs, 0)) expect_real(inputs[0]);
  return add_pointwise(f.kind, f.forms, f.takes == Takes::comparison ? i64 : inputs[0].dtype(),
                       inputs);
}

// Whether it is this number, and so cannot give the result more axes or elements than x has.
bool is_just(const Value& value, double number, const Value& x) {
  return value.uniform() == number && broadcast_shape(x.shape(), value.shape()) == x.shape();
}

// One spelling for each, so that the patterns need know only that.
Value power(const Value& x, const Value& exponent) {
  if (is_just(exponent, 1, x)) return x;
  if (is_just(exponent, 2, x)) return mul(x, x);
  if (is_just(exponent, 3, x)) return mul(mul(x, x), x);
  if (is_just(exponent, 0.5, x)) return compute("Sqrt", {x});
  if (is_just(exponent, -1, x)) return compute("Reciprocal", {x});
  if (is_just(exponent, -0.5, x)) return compute("Reciprocal", {compute("Sqrt", {x})});
  if (is_integer(x.dtype()) && !is_integer(exponent.dtype())) expect_real(x);
  return node_of("Pow", {x, exponent.cast(x.dtype())});
}

Value clip(Value x, const std::optional<Value>& low, const std::optional<Value>& high) {
  if (low) x = compute("Max", {x, *low});
  return high ? compute("Min", {x, *high}) : x;
}

Value hard_sigmoid(const Value& x, double alpha, double beta) {
  expect_real(x);
  return clip(add(mul(x, alpha), number_like(x, beta)), number_like(x, 0), number_like(x, 1));
}

Value if_negative(const Value& x, const Value& instead) {
  return compute("Where", {compute("Less", {x, number_like(x, 0)}), instead, x});
}

// In a form that cannot overflow.
Value softplus(const Value& x) {
  const Value small = compute("Exp", {compute("Neg", {compute("Abs", {x})})});
  return add(compute("Relu", {x}), compute("Log", {add(small, number_like(x, 1))}));
}

Value cast_to(const Value& x, int64_t type) {
  constexpr int kBool = 9;
  static const std::map<int64_t, DType> kTypes = {{1, f32},  {6, i64},  {7, i64},
                                                  {10, f16}, {11, f64}, {16, bf16}};
  if (type == kBool) return compute("Not", {compute("Equal", {x, number_like(x, 0)})});
  if (!kTypes.contains(type)) fail("the type numbered {} is not supported", type);
  return x.cast(kTypes.at(type));
}

// A whole number may be a truth value, to which a cast is another thing.
Value cast_like(const Value& x, const Value& model) {
  const auto has_only_bits = [](const Value& v) {
    return std::ranges::all_of(unbroadcast(v).numbers(), [](double n) { return n == 0 || n == 1; });
  };
  static const std::set<std::string> kNumbers = {kInput, "Cast", "Add", "Sub", "Mul", "ArgMax"};
  const bool is_number =
      !is_integer(model.dtype()) ||
      (model.is_constant() ? !has_only_bits(model) : kNumbers.contains(model.node().kind));
  if (!is_number && !(x.is_constant() && has_only_bits(x)))
    fail("a cast to what may be a truth value is not supported");
  return x.cast(model.dtype());
}

void define_pointwise(Definitions& d) {
  for (const Function& f : kFunctions) {
    d[f.kind] = [&f](Operation& op) {
      return node_of(f.kind, f.inputs == 1 ? std::vector{op[0]} : std::vector{op[0], op[1]});
    };
  }
  for (const auto& [kind, pair] : {std::pair("Min", "Min"), {"Max", "Max"}, {"Sum", "Add"}}) {
    d[kind] = [pair](Operation& op) {
      const std::vector<Value> all = op.all_inputs();
      Value result = all[0];
      for (size_t i = 1; i < all.size(); ++i) result = node_of(pair, {result, all[i]});
      return result;
    };
  }
  d["Div"] = [](Operation& op) {
    expect_one_type({op[0], op[1]});
    return is_just(op[0], 1, op[1]) ? node_of("Reciprocal", {op[1]})
                                    : node_of("Div", {op[0], op[1]});
  };
  d["Pow"] = [](Operation& op) { return power(op[0], op[1]); };
  d["Mod"] = [](Operation& op) {
    op.expect("fmod", 0);
    if (!can_fold({op[0], op[1]}, 0)) fail("it is supported only on constants");
    const Value times = compute("Floor", {compute("Div", {op[0].cast(f64), op[1].cast(f64)})});
    return compute("Sub", {op[0], mul(times.cast(op[0].dtype()), op[1])});
  };
  d["Where"] = [](Operation& op) {
    expect_one_type({op[1], op[2]});
    return add_pointwise("Where", kWhere, op[1].dtype(), {op[0], op[1], op[2]});
  };
  d["Cast"] = [](Operation& op) {
    return op.ignore("saturate"), op.ignore("round_mode"), cast_to(op[0], op.integer("to"));
  };
  d["CastLike"] = [](Operation& op) {
    return op.ignore("saturate"), op.ignore("round_mode"), cast_like(op[0], op[1]);
  };
  d["Clip"] = [](Operation& op) {
    const auto bound = [&](const char* name, size_t input) -> std::optional<Value> {
      if (op.has(name)) return number_like(op[0], op.real(name));
      return op.has(input) ? std::optional(op[input]) : std::nullopt;
    };
    return clip(op[0], bound("min", 1), bound("max", 2));
  };
  d.erase("GeluTanh");
  d["Gelu"] = [](Operation& op) {
    const bool exact =
        parse_choice("approximate", op.text("approximate", "none"), {"none", "tanh"}) == 0;
    return node_of(exact ? "Gelu" : "GeluTanh", {op[0]});
  };
  d["LeakyRelu"] = [](Operation& op) {
    return if_negative(op[0], mul(op[0], op.real("alpha", 0.01)));
  };
  d["PRelu"] = [](Operation& op) {
    return if_negative(op[0], mul(op[0], op[1].broadcast(op[0].shape())));
  };
  d["Elu"] = [](Operation& op) {
    const Value curve = add(compute("Exp", {op[0]}), number_like(op[0], -1));
    return if_negative(op[0], mul(curve, op.real("alpha", 1)));
  };
  d["Softplus"] = [](Operation& op) { return softplus(op[0]); };
  d["Mish"] = [](Operation& op) { return mul(op[0], compute("Tanh", {softplus(op[0])})); };
  d["HardSigmoid"] = [](Operation& op) {
    return hard_sigmoid(op[0], op.real("alpha", 0.2), op.real("beta", 0.5));
  };
  d["HardSwish"] = [](Operation& op) { return mul(op[0], hard_sigmoid(op[0], 1.0 / 6, 0.5)); };
  d["Swish"] = [](Operation& op) {
    return mul(op[0], compute("Sigmoid", {mul(op[0], op.real("alpha", 1))}));
  };
}

HALYARD_DEFINITIONS(define_pointwise);

}  // namespace
}  // namespace halyard::graph::internal
