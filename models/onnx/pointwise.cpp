// ONNX's pointwise operators.
#include <cfloat>
#include <cmath>

#include "models/onnx/functions.h"

namespace halyard::graph::internal {
namespace {

// Whether it is this number, and so cannot give the result more axes or elements than x has.
bool is_just(const Value& value, double number, const Value& x) {
  return value.uniform() == number && broadcast_shape(x.dims(), value.dims()) == x.dims();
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
  const bool precomputes = x.is_constant() && exponent.is_constant();
  if (precomputes && is_integer(x.dtype()) && is_integer(exponent.dtype()))
    return node_of("Pow", {x.cast(i64), exponent.cast(i64)}).cast(x.dtype());
  // The exponent has a type of its own, whose digits x's may lack.
  const DType wide = precomputes || is_integer(x.dtype()) || x.dtype() == f64 ? f64 : f32;
  const Value result = node_of("Pow", {x.cast(wide), exponent.cast(wide)});
  if (!is_integer(x.dtype()) || !is_integer(exponent.dtype())) return result.cast(x.dtype());
  // A library's pow may miss a whole number by a little.
  return where(less(exponent, number_like(exponent, 0)), result, node_of("Round", {result}))
      .cast(i64)
      .cast(x.dtype());
}

// A bound that is left out is the type's last finite number.
Value clip(Operation& op) {
  const DType dtype = op[0].dtype();
  const double largest = dtype == f16    ? 65504
                         : dtype == bf16 ? 0x1.fep127
                         : dtype == f32  ? FLT_MAX
                                         : DBL_MAX;
  Value x = op[0];
  for (const auto& [name, kind, input, fallback] :
       {std::tuple("min", "Max", 1, -largest), {"max", "Min", 2, largest}}) {
    if (op.has(input) || op.has(name) || !is_integer(dtype))
      x = node_of(kind, {x, op.has(input) ? op[input] : number_like(x, op.real(name, fallback))});
  }
  return x;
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

// A distance that is negative, or as large as the type is wide, shifts every bit out.
Value shift(Operation& op) {
  const bool left = parse_choice("direction", op.text("direction", ""), {"LEFT", "RIGHT"}) == 0;
  const Value x = op[0], last = number_like(x, (8 * runtime::bytes_of(x.dtype())) - 1),
              zero = number_like(x, 0);
  const Value is_out = node_of("Or", {less(op[1], zero), less(last, op[1])});
  const Value shifted = node_of(left ? "ShiftLeft" : "ShiftRight", {x, where(is_out, last, op[1])});
  return left || is_unsigned(x.dtype()) ? where(is_out, zero, shifted) : shifted;
}

// Exporters ask whether positions are at least 0, to make a mask of which nothing is hidden.
Value compare(const char* kind, const Value& a, const Value& b) {
  Value result = node_of(kind, {a, b});
  if (a.dtype() != i64 || result.node().is_source()) return result;
  const Value excess = kind[0] == 'L' ? sub(b, a) : sub(a, b);
  const auto affine = as_affine(excess);
  const auto range = affine ? affine->range(excess.dims()) : std::nullopt;
  const int least = std::string_view(kind).ends_with("Equal") ? 0 : 1;
  if (range && proves_at_most(least, range->front()))
    return number_like(result, 1).broadcast(result.dims());
  return result;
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
  define_curve(d, "Selu", [](Operation& op, const Value& x) {
    return mul(
        if_negative(x, mul(compute("Expm1", {x}), op.real("alpha", 1.67326319217681884765625))),
        op.real("gamma", 1.05070102214813232421875));
  });
  define_curve(d, "Celu", [](Operation& op, const Value& x) {
    const Value alpha = number_like(x, op.real("alpha", 1));
    return if_negative(x, mul(compute("Expm1", {div(x, alpha)}), alpha));
  });
  define_curve(d, "Softsign", [](Operation&, const Value& x) {
    return div(x, add(compute("Abs", {x}), number_like(x, 1)));
  });
  define_curve(d, "ThresholdedRelu", [](Operation& op, const Value& x) {
    return where(less(number_like(x, op.real("alpha", 1)), x), x, number_like(x, 0));
  });
  define_curve(d, "Shrink", [](Operation& op, const Value& x) {
    const Value bias = number_like(x, op.real("bias", 0));
    const double limit = op.real("lambd", 0.5);
    return where(less(x, number_like(x, -limit)), add(x, bias),
                 where(less(number_like(x, limit), x), sub(x, bias), number_like(x, 0)));
  });
  d["Swish"] = [](Operation& op) {
    // The patterns know SiLU in the model's own type.
    const double alpha = op.real("alpha", 1);
    const Value x = alpha == 1 && !op[0].is_constant() ? op[0] : widened(op[0]);
    return mul(x, compute("Sigmoid", {mul(x, alpha)})).cast(op[0].dtype());
  };
}

void define_pointwise(Definitions& d) {
  for (const Function& f : functions())
    d[f.kind] = [&f](Operation& op) {
      return node_of(f.kind, f.inputs == 1 ? std::vector{op[0]} : std::vector{op[0], op[1]});
    };
  for (const char* kind : {"Less", "LessOrEqual", "Greater", "GreaterOrEqual"})
    d[kind] = [kind](Operation& op) { return compare(kind, op[0], op[1]); };
  d["Log"] = [](Operation& op) { return log_of(op[0]); };
  d["And"] = [](Operation& op) {
    const Value both = node_of("And", {op[0], op[1]});
    return op[0].uniform() == 1   ? op[1].cast(boolean).broadcast(both.dims())
           : op[1].uniform() == 1 ? op[0].cast(boolean).broadcast(both.dims())
                                  : both;
  };
  for (const auto& [kind, pair] :
       {std::pair("Min", "Min"), {"Max", "Max"}, {"Sum", "Add"}, {"Mean", "Add"}}) {
    d[kind] = [pair, averages = kind == std::string("Mean")](Operation& op) {
      std::vector<Value> all = op.all_inputs();
      expect_one_type(all);
      if (pair == std::string("Add") && (averages || all.size() > 2))
        std::ranges::transform(all, all.begin(), widened);
      Value result = all[0];
      for (size_t i = 1; i < all.size(); ++i) result = node_of(pair, {result, all[i]});
      if (averages) result = div(result, number_like(result, static_cast<double>(all.size())));
      return result.cast(op[0].dtype());
    };
  }
  d["Div"] = [](Operation& op) {
    expect_one_type({op[0], op[1]});
    const bool inverts =
        !is_integer(op[0].dtype()) && is_just(op[0], 1, op[1]) && op[1].node().kind != kSizes;
    return inverts ? node_of("Reciprocal", {op[1]}) : node_of("Div", {op[0], op[1]});
  };
  d["Sub"] = [plain = d["Sub"]](Operation& op) {
    // To the DSL, 0 - x is -x, whose zero has the other sign.
    const bool is_from_zero = !is_integer(op[0].dtype()) && op[0].uniform() == 0;
    return is_from_zero ? add(compute("Neg", {op[1]}), op[0]) : plain(op);
  };
  d["Pow"] = [](Operation& op) { return power(op[0], op[1]); };
  d["Mod"] = [](Operation& op) {
    return node_of(op.integer("fmod", 0) != 0 ? "Fmod" : "Mod", {op[0], op[1]});
  };
  d["BitShift"] = shift;
  d["IsInf"] = [](Operation& op) {
    const auto is = [&](const char* name, double infinity) {
      return compute("And", {constant(boolean, {}, {op.real(name, 1)}),
                             equal(op[0], number_like(op[0], infinity))});
    };
    return node_of("Or", {is("detect_negative", -INFINITY), is("detect_positive", INFINITY)});
  };
  d["Where"] = [](Operation& op) { return where(op[0], op[1], op[2]); };
  d["Cast"] = [](Operation& op) {
    return op.ignore("saturate"), op.ignore("round_mode"), op[0].cast(from_onnx(op.integer("to")));
  };
  d["CastLike"] = [](Operation& op) {
    return op.ignore("saturate"), op.ignore("round_mode"), op[0].cast(op[1].dtype());
  };
  d["Clip"] = clip;
  d["Gelu"] = [](Operation& op) {
    const bool exact =
        parse_choice("approximate", op.text("approximate", "none"), {"none", "tanh"}) == 0;
    return node_of(exact ? "Gelu" : "GeluTanh", {op[0]});
  };
  d["PRelu"] = [](Operation& op) {
    return if_negative(op[0], mul(op[0], op[1].broadcast(op[0].dims())));
  };
  define_curves(d);
}

HALYARD_DEFINITIONS(define_pointwise);

}  // namespace
}  // namespace halyard::graph::internal
