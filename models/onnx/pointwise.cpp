// ONNX's pointwise operators.
#include <cfloat>
#include <cmath>

#include "models/onnx/functions.h"

namespace halyard::graph::internal {
namespace {

// Whether it is this number, and so cannot give the result more axes or elements than x has.
bool is_just(const Value& value, double number, const Value& x) {
  return value.uniform() == number && broadcast_shape(x.shape(), value.shape()) == x.shape();
}

Value power(const Value& x, const Value& exponent) {
  if (is_just(exponent, 1, x)) return x;
  // One spelling for each, so that the patterns need know only that. A constant is rounded once.
  if (!x.is_constant() || is_integer(x.dtype())) {
    if (is_just(exponent, 2, x)) return mul(x, x);
    if (is_just(exponent, 3, x)) return mul(mul(x, x), x);
  }
  if (!x.is_constant() && !is_integer(x.dtype())) {
    if (is_just(exponent, 0.5, x)) return half_power(x);
    if (is_just(exponent, -1, x)) return compute("Reciprocal", {x});
    if (is_just(exponent, -0.5, x)) return compute("Reciprocal", {half_power(x)});
  }
  if (is_integer(x.dtype()) && is_integer(exponent.dtype())) return node_of("Pow", {x, exponent});
  // The exponent has a type of its own, whose digits x's may lack.
  const bool precomputes = can_precompute({x, exponent}, 0);
  if (!precomputes) expect_real(x);
  const DType wide = precomputes ? f64 : f32;
  return node_of("Pow", {x.cast(wide), exponent.cast(wide)}).cast(x.dtype());
}

Value between(const Value& x, const Value& low, const Value& high) {
  return compute("Min", {compute("Max", {x, low}), high});
}

// A bound that is left out is the type's last finite number.
Value clip(Operation& op) {
  const DType dtype = op[0].dtype();
  const double largest = dtype == f16    ? 65504
                         : dtype == bf16 ? 0x1.fep127
                         : dtype == f32  ? FLT_MAX
                                         : DBL_MAX;
  const auto bound = [&](const char* name, size_t input, double fallback) {
    return op.has(input) ? op[input] : number_like(op[0], op.real(name, fallback));
  };
  return between(op[0], bound("min", 1, -largest), bound("max", 2, largest));
}

Value hard_sigmoid(const Value& x, double alpha, double beta) {
  return between(add(mul(x, alpha), number_like(x, beta)), number_like(x, 0), number_like(x, 1));
}

Value if_negative(const Value& x, const Value& instead) {
  return where(compute("Less", {x, number_like(x, 0)}), instead, x);
}

// In a form that neither overflows nor loses the digits of a small result.
Value softplus(const Value& x) {
  const Value small = compute("Exp", {compute("Neg", {compute("Abs", {x})})});
  return add(compute("Relu", {x}), compute("Log1p", {small}));
}

Value cast_to(Operation& op, int64_t type) {
  static const std::map<int64_t, DType> kReals = {{1, f32}, {10, f16}, {11, f64}, {16, bf16}};
  const Value x = op[0];
  if (kReals.contains(type)) return x.cast(kReals.at(type));
  if (type != kBool && (type > INT32_MAX || !is_whole_type(static_cast<int>(type))))
    fail("the type numbered {} is not supported", type);
  op.result_type = static_cast<int>(type);
  if (type == kBool) return compute("Not", {compute("Equal", {x, number_like(x, 0)})});
  const bool fits = is_integer(x.dtype()) && (op.type(0) == type || op.type(0) == kBool);
  return fits ? x : wrapped(x.cast(i64), *op.result_type);
}

// Outside a model, a whole number may be a truth value, to which a cast is another thing.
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

// For an operator that takes several nodes, and rounds once.
void define_curve(Definitions& d, const char* kind, Value (*f)(Operation&, const Value&)) {
  d[kind] = [f](Operation& op) {
    expect_real(op[0]);
    return f(op, widened(op[0])).cast(op[0].dtype());
  };
}

void define_curves(Definitions& d) {
  define_curve(d, "LeakyRelu", [](Operation& op, const Value& x) {
    return if_negative(x, mul(x, op.real("alpha", 0.01)));
  });
  define_curve(d, "Elu", [](Operation& op, const Value& x) {
    return if_negative(x, mul(compute("Expm1", {x}), op.real("alpha", 1)));
  });
  define_curve(d, "Softplus", [](Operation&, const Value& x) { return softplus(x); });
  define_curve(d, "Mish",
               [](Operation&, const Value& x) { return mul(x, compute("Tanh", {softplus(x)})); });
  define_curve(d, "HardSigmoid", [](Operation& op, const Value& x) {
    return hard_sigmoid(x, op.real("alpha", 0.2), op.real("beta", 0.5));
  });
  define_curve(d, "HardSwish",
               [](Operation&, const Value& x) { return mul(x, hard_sigmoid(x, 1.0 / 6, 0.5)); });
  d["Swish"] = [](Operation& op) {
    // The patterns know SiLU in the model's own type.
    const double alpha = op.real("alpha", 1);
    const Value x = alpha == 1 && !op[0].is_constant() ? op[0] : widened(op[0]);
    return mul(x, compute("Sigmoid", {mul(x, alpha)})).cast(op[0].dtype());
  };
}

void define_pointwise(Definitions& d) {
  for (const Function& f : functions()) {
    d[f.kind] = [&f](Operation& op) {
      const Value result =
          node_of(f.kind, f.inputs == 1 ? std::vector{op[0]} : std::vector{op[0], op[1]});
      if (f.takes == Takes::comparison) op.result_type = kBool;
      return f.takes == Takes::comparison ? result : wrapped(result, op.type(0));
    };
  }
  for (const auto& [kind, pair] : {std::pair("Min", "Min"), {"Max", "Max"}, {"Sum", "Add"}}) {
    d[kind] = [pair, rounds = kind == std::string("Sum")](Operation& op) {
      std::vector<Value> all = op.all_inputs();
      expect_one_type(all);
      if (rounds && all.size() > 2) std::ranges::transform(all, all.begin(), widened);
      Value result = all[0];
      for (size_t i = 1; i < all.size(); ++i) result = node_of(pair, {result, all[i]});
      return result.cast(op[0].dtype());
    };
  }
  d["Div"] = [](Operation& op) {
    expect_one_type({op[0], op[1]});
    if (is_integer(op[0].dtype())) return wrapped(node_of("Div", {op[0], op[1]}), op.type(0));
    return is_just(op[0], 1, op[1]) ? node_of("Reciprocal", {op[1]})
                                    : node_of("Div", {op[0], op[1]});
  };
  d["Sub"] = [plain = d["Sub"]](Operation& op) {
    // To the DSL, 0 - x is -x, whose zero has the other sign.
    const bool is_from_zero = !is_integer(op[0].dtype()) && op[0].uniform() == 0;
    return is_from_zero ? add(compute("Neg", {op[1]}), op[0]) : plain(op);
  };
  d["Pow"] = [](Operation& op) { return wrapped(power(op[0], op[1]), op.type(0)); };
  d["Mod"] = [](Operation& op) { return op.expect("fmod", 0), node_of("Mod", {op[0], op[1]}); };
  d["Where"] = [](Operation& op) {
    op.result_type = op.type(1);
    return where(op[0], op[1], op[2]);
  };
  d["Cast"] = [](Operation& op) {
    return op.ignore("saturate"), op.ignore("round_mode"), cast_to(op, op.integer("to"));
  };
  d["CastLike"] = [](Operation& op) {
    op.ignore("saturate"), op.ignore("round_mode");
    const bool is_known = is_integer(op[1].dtype()) && op.type(1) != kUnknownType;
    return is_known ? cast_to(op, op.type(1)) : cast_like(op[0], op[1]);
  };
  d["Clip"] = clip;
  d["Gelu"] = [](Operation& op) {
    const bool exact =
        parse_choice("approximate", op.text("approximate", "none"), {"none", "tanh"}) == 0;
    return node_of(exact ? "Gelu" : "GeluTanh", {op[0]});
  };
  d["PRelu"] = [](Operation& op) {
    return wrapped(if_negative(op[0], mul(op[0], op[1].broadcast(op[0].shape()))), op.type(0));
  };
  define_curves(d);
}

HALYARD_DEFINITIONS(define_pointwise);

}  // namespace
}  // namespace halyard::graph::internal
