// Reductions and scans. Each node works along its last axis and keeps it.
#include <cmath>

#include "models/onnx/functions.h"

namespace halyard::graph::internal {
namespace {

using Along = std::function<Value(const Value&)>;

Value fold(const char* kind, const char* merge, double identity, const Value& x) {
  return reduced(kind, function_of(merge),
                 number_like(x, x.dtype() == boolean && identity < 0 ? 0 : identity), x);
}

// Gives f a view whose last axis has all the axes that are reduced.
Value reduce(const Value& x, const Shape& axes, bool keeps, const Along& f) {
  std::set<int> chosen;
  for (const int64_t axis : axes) chosen.insert(axis_of(axis, x.rank()));
  Shape order;
  Dims shape;
  for (int i = 0; i < x.rank(); ++i) {
    if (!chosen.contains(i)) order.push_back(i);
    if (!chosen.contains(i) || keeps) shape.push_back(chosen.contains(i) ? 1 : x.dim(i));
  }
  const int kept = static_cast<int>(order.size());
  order.insert(order.end(), chosen.begin(), chosen.end());
  return f(flattened(x.transposed(order), kept)).reshaped(shape);
}

// For one that takes several nodes, and rounds once.
Along rounded_once(const Along& f) {
  return [f](const Value& x) { return f(widest(x)).cast(x.dtype()); };
}

// The same, for one that has a root or a logarithm.
Along in_reals(const Along& f) {
  return [f](const Value& x) {
    return f(is_integer(x.dtype()) ? x.cast(f64) : widest(x)).cast(x.dtype());
  };
}

// For rows whose peak is 0, or not finite. The peak's 1 is kept apart, so that the rest keeps its
// digits.
Value log_sum_exp_below(const Value& x) {
  const Value is_peak = equal(x, number_like(x, 0));
  const Value rest = sum_of(where(is_peak, number_like(x, 0), compute("Exp", {x})));
  return compute("Log1p", {add(rest, sub(sum_of(is_peak.cast(x.dtype())), number_like(x, 1)))});
}

Value log_sum_exp(const Value& x) {
  const Value peak = max_of(x), is_finite = less(compute("Abs", {peak}), number_like(x, INFINITY));
  const Value shift = where(is_finite, peak, number_like(x, 0));
  return add(log_sum_exp_below(sub(x, shift)), shift);
}

Value lp_norm(const Value& x, double p) {
  if (p == 2) return compute("Sqrt", {sum_of(mul(x, x))});
  const Value total = sum_of(compute("Pow", {compute("Abs", {x}), number_like(x, p)}));
  return compute("Pow", {total, number_like(x, 1 / p)});
}

Value first_maximum(const Value& x) {
  if (x.dim(-1) == 0) fail("an empty axis has no maximum");
  if (has_kernels({x}))
    return add_node({"ArgMax", i64, dims_between(x, 0, x.rank() - 1) + Dims{1}, {x}});
  require_at_most(1, x.dim(-1));
  const Value is_peak = node_of("Or", {equal(x, max_of(x)), compute("IsNaN", {x})});
  return min_of(where(is_peak, counting(x.dim(-1)), size_value(x.dim(-1))));
}

Value arg_extreme(Operation& op, bool largest) {
  const bool last = op.integer("select_last_index", 0) != 0;
  return reduce(
      op[0], {op.integer("axis", 0)}, op.integer("keepdims", 1) != 0, [&](const Value& x) {
        const Value keys = largest ? x : compute(is_integer(x.dtype()) ? "BitwiseNot" : "Neg", {x});
        return last ? sub(size_value(x.dim(-1) - 1), first_maximum(reversed(keys, -1)))
                    : first_maximum(keys);
      });
}

// Before version 13, these three took the axes from `axis` on as one.
Value along_rows(Operation& op, const Along& f) {
  const bool old = op.opset < 13;
  const int axis = axis_of(op.integer("axis", old ? 1 : -1), op[0].rank());
  const Value y = f(old ? flattened(op[0], axis) : op[0].moved(axis, -1));
  return old ? y.reshaped(op[0].dims()) : y.moved(-1, axis);
}

Value softmax(const std::string& kind, const Value& x) {
  expect_real(x);
  if (has_kernels({x})) return add_node({kind, x.dtype(), x.dims(), {x}});
  const Value below = sub(widest(x), max_of(widest(x))), weights = compute("Exp", {below});
  return (kind == "Softmax" ? div(weights, sum_of(weights)) : sub(below, log_sum_exp_below(below)))
      .cast(x.dtype());
}

Value cumulative(Operation& op, const char* kind, const char* merge, double identity) {
  const Shape given = op.integers("axis", 1);
  if (given.size() != 1) fail("axis must be one number");
  const int axis = axis_of(given[0], op[0].rank());
  const bool backwards = op.integer("reverse", 0) != 0;
  const Value start = number_like(op[0], identity);
  Value x = op[0].moved(axis, -1);
  if (backwards) x = reversed(x, -1);
  if (op.integer("exclusive", 0) != 0)
    x = padded(x, x.rank() - 1, 1, 0, start).sliced(-1, 0, x.dim(-1));
  const Value y = scanned(kind, function_of(merge), start, x);
  return (backwards ? reversed(y, -1) : y).moved(-1, axis);
}

void define_reductions(Definitions& d) {
  const std::map<std::string, Along> reductions = {
      {"ReduceSum", sum_of},
      {"ReduceMean", mean_of},
      {"ReduceMax", max_of},
      {"ReduceMin", min_of},
      {"ReduceProd", [](const Value& x) { return fold("ReduceProd", "Mul", 1, x); }},
      {"ReduceL1", [](const Value& x) { return sum_of(compute("Abs", {x})); }},
      {"ReduceL2", in_reals([](const Value& x) { return lp_norm(x, 2); })},
      {"ReduceSumSquare", rounded_once([](const Value& x) { return sum_of(mul(x, x)); })},
      {"ReduceLogSum", in_reals([](const Value& x) { return compute("Log", {sum_of(x)}); })},
      {"ReduceLogSumExp", in_reals(log_sum_exp)}};
  for (const auto& [kind, f] : reductions) {
    d[kind] = [f](Operation& op) {
      const Shape axes = op.integers("axes", 1, Shape());
      const bool all = op.integer("noop_with_empty_axes", 0) == 0 && axes.empty();
      return reduce(op[0], all ? axes_between(0, op[0].rank()) : axes,
                    op.integer("keepdims", 1) != 0, f);
    };
  }
  const auto over_image = [](Operation& op, const Along& f) {
    return reduce(op[0], axes_between(2, op[0].rank()), true, f);
  };
  d["GlobalAveragePool"] = [=](Operation& op) { return over_image(op, mean_of); };
  d["GlobalMaxPool"] = [=](Operation& op) { return over_image(op, max_of); };
  d["GlobalLpPool"] = [=](Operation& op) {
    return over_image(op, in_reals([&](const Value& x) { return lp_norm(x, op.real("p", 2)); }));
  };
  d["LpNormalization"] = [](Operation& op) {
    const Value x = widest(op[0]);
    const Value norm = reduce(x, {op.integer("axis", -1)}, true,
                              [&](const Value& rows) { return lp_norm(rows, op.real("p", 2)); });
    return where(equal(norm, number_like(x, 0)), number_like(x, 0), div(x, norm))
        .cast(op[0].dtype());
  };
  for (const char* kind : {"Softmax", "LogSoftmax"})
    d[kind] = [kind](Operation& op) {
      return along_rows(op, [&](const Value& x) { return softmax(kind, x); });
    };
  d["Hardmax"] = [](Operation& op) {
    return along_rows(op, [](const Value& x) {
      return equal(counting(x.dim(-1)), first_maximum(x)).cast(x.dtype());
    });
  };
  d["ArgMax"] = [](Operation& op) { return arg_extreme(op, true); };
  d["ArgMin"] = [](Operation& op) { return arg_extreme(op, false); };
  d["CumSum"] = [](Operation& op) { return cumulative(op, "CumSum", "Add", 0); };
  d["CumProd"] = [](Operation& op) { return cumulative(op, "CumProd", "Mul", 1); };
}

HALYARD_DEFINITIONS(define_reductions);

}  // namespace

Value sum_of(const Value& x) { return fold("ReduceSum", "Add", 0, x); }
Value max_of(const Value& x) { return fold("ReduceMax", "Max", -INFINITY, x); }
Value min_of(const Value& x) { return fold("ReduceMin", "Min", INFINITY, x); }

Value log_of(const Value& x) {
  const Node& sum = x.node();
  const bool is_of_powers = sum.kind == "ReduceSum" && sum.inputs[0].node().kind == "Exp" &&
                            x.layout() == Layout::dense(x.dims()) &&
                            elements_in(x) == product_of(sum.shape);
  const auto exponents = is_of_powers ? inputs_as_seen(sum.inputs[0]) : std::nullopt;
  return exponents ? log_sum_exp(widest(exponents->front())).cast(x.dtype()).reshaped(x.dims())
                   : node_of("Log", {x});
}

Value mean_of(const Value& x) {
  if (has_kernels({x}))
    return add_node({"ReduceMean", x.dtype(), dims_between(x, 0, x.rank() - 1) + Dims{1}, {x}});
  const Value wide = is_integer(x.dtype()) && x.dtype() != u64 ? x.cast(i64) : widest(x);
  return div(sum_of(wide), size_like(wide, x.dim(-1))).cast(x.dtype());
}

}  // namespace halyard::graph::internal
