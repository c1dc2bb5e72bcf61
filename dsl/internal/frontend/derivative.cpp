#include "dsl/internal/frontend/derivative.h"

#include "base/text.h"

namespace halyard::internal {
namespace {

const std::string kMark = "halyard_with_derivative";

Expr minus(const Expr& a, const Expr& b) { return plus(a, b.defined() ? -b : b); }

// Of Halide's functions of one real, given the argument and the result.
Expr slope_of(std::string_view name, const Expr& x, const Expr& y) {
  using Slope = Expr (*)(const Expr&, const Expr&);
  static const std::map<std::string_view, Slope> kSlopes = {
      {"exp", [](const Expr&, const Expr& y) { return y; }},
      {"log", [](const Expr& x, const Expr&) { return 1 / x; }},
      {"sqrt", [](const Expr&, const Expr& y) { return 1 / (2 * y); }},
      {"sin", [](const Expr& x, const Expr&) { return cos(x); }},
      {"cos", [](const Expr& x, const Expr&) { return -sin(x); }},
      {"tan", [](const Expr&, const Expr& y) { return 1 + (y * y); }},
      {"asin", [](const Expr& x, const Expr&) { return 1 / sqrt(1 - (x * x)); }},
      {"acos", [](const Expr& x, const Expr&) { return -1 / sqrt(1 - (x * x)); }},
      {"atan", [](const Expr& x, const Expr&) { return 1 / (1 + (x * x)); }},
      {"sinh", [](const Expr& x, const Expr&) { return cosh(x); }},
      {"cosh", [](const Expr& x, const Expr&) { return sinh(x); }},
      {"tanh", [](const Expr&, const Expr& y) { return 1 - (y * y); }},
      {"asinh", [](const Expr& x, const Expr&) { return 1 / sqrt((x * x) + 1); }},
      {"acosh", [](const Expr& x, const Expr&) { return 1 / sqrt((x * x) - 1); }},
      {"atanh", [](const Expr& x, const Expr&) { return 1 / (1 - (x * x)); }}};
  const auto found = kSlopes.find(name);
  if (found == kSlopes.end()) fail("{} has no derivative: give it one by with_derivative()", name);
  return found->second(x, y);
}

class Tangents {
 public:
  explicit Tangents(Expr by) : by_(std::move(by)) {}

  Expr of(const Expr& e) {
    if (!e.type().is_float()) return {};
    if (const auto known = known_.find(e); known != known_.end()) return known->second;
    return known_[e] = is_variable(e) ? ir::make_one(e.type()) : of_operation(e);
  }

 private:
  bool is_variable(const Expr& e) const {
    return e.as<ir::Call>() != nullptr && ir::graph_equal(e, by_);
  }

  Expr of_operation(const Expr& e) {
    if (const auto* op = e.as<ir::Add>()) return plus(of(op->a), of(op->b));
    if (const auto* op = e.as<ir::Sub>()) return minus(of(op->a), of(op->b));
    if (const auto* op = e.as<ir::Mul>()) return of_product(op->a, op->b);
    if (const auto* op = e.as<ir::Div>()) {
      const Expr above = minus(of(op->a), times(of(op->b), e));
      return above.defined() ? above / op->b : above;
    }
    if (const auto* op = e.as<ir::Mod>())
      return minus(of(op->a), times(of(op->b), floor(op->a / op->b)));
    if (const auto* op = e.as<ir::Min>()) return of_larger(op->b, op->a, of(op->a), of(op->b));
    if (const auto* op = e.as<ir::Max>()) return of_larger(op->a, op->b, of(op->a), of(op->b));
    if (const auto* op = e.as<ir::Select>())
      return choose(op->condition, of(op->true_value), of(op->false_value));
    if (const auto* op = e.as<ir::Cast>())
      return of(op->value).defined() ? cast(e.type(), of(op->value)) : Expr();
    if (const auto* op = e.as<ir::Call>()) return of_call(e, *op);
    if (has_node(e, [&](const Expr& node) { return is_variable(node); }))
      fail("a value that is made from bits has no derivative: give it one by with_derivative()");
    return {};
  }

  Expr of_call(const Expr& e, const ir::Call& call) {
    const Index& args = call.args;
    if (as_read(e)) return {};
    if (call.name == kMark) return times(of(args[1]), args[2]);
    if (const auto sum = as_fallback_sum(e)) return of(sum->estimate);
    if (std::ranges::none_of(args, [&](const Expr& a) { return of(a).defined(); })) return {};
    if (as_multiply_add(e) != nullptr) return plus(of_product(args[0], args[1]), of(args[2]));
    if (is_branch(e)) return either(args[0], or_zero(args[1]), or_zero(args[2]));
    if (as_rounding(e) || call.is_intrinsic(ir::Call::likely)) return of(args[0]);

    // Halide's name for exp is exp_f32.
    const std::string name = call.name.substr(0, call.name.rfind("_f"));
    if (name == "floor" || name == "ceil" || name == "trunc" || name == "round") return {};
    if (name == "abs") return times(of(args[0]), sign(args[0]));
    if (name == "absd") return times(minus(of(args[0]), of(args[1])), sign(args[0] - args[1]));
    if (name == "pow") {
      const Expr &x = args[0], &n = args[1];
      return plus(times(of(x), select(n == 0, 0, n * pow(x, n - 1))),
                  times(of(n), select(x == 0 && n >= 0, 0, e * log(x))));
    }
    if (name == "atan2") {
      const Expr &y = args[0], &x = args[1];
      return times(minus(times(of(y), x), times(of(x), y)), 1 / ((x * x) + (y * y)));
    }
    return times(of(args[0]), slope_of(name, args[0], e));
  }

  Expr of_product(const Expr& a, const Expr& b) { return plus(times(of(a), b), times(of(b), a)); }

  // Of a tie, each side gets half, as in PyTorch.
  static Expr of_larger(const Expr& a, const Expr& b, const Expr& first, const Expr& second) {
    const Expr both = times(plus(first, second), ir::make_const(a.type(), 0.5));
    return choose(a == b, both, choose(b < a, first, second));
  }

  static Expr sign(const Expr& x) { return cast(x.type(), select(0 < x, 1, x < 0, -1, 0)); }

  static Expr choose(const Expr& condition, const Expr& then, const Expr& otherwise) {
    if (!then.defined() && !otherwise.defined()) return {};
    const Expr zero = ir::make_zero((then.defined() ? then : otherwise).type());
    return select(condition, then.defined() ? then : zero, otherwise.defined() ? otherwise : zero);
  }

  Expr or_zero(const Expr& e) { return of(e).defined() ? of(e) : ir::make_zero(e.type()); }

  Expr by_;
  std::map<Expr, Expr, Halide::ExprCompare> known_;
};

}  // namespace

thread_local bool MarkDerivatives::is_on = false;

Expr mark_derivative(const Expr& value, const Expr& x, const Expr& derivative) {
  if (!MarkDerivatives::is_on) return value;
  return ir::Call::make(value.type(), kMark, {value, x, cast(value.type(), derivative)},
                        ir::Call::PureExtern);
}

Expr without_marks(const Expr& e) {
  return rewrite(e, [](const Expr& node) {
    const auto* call = node.as<ir::Call>();
    return call != nullptr && call->name == kMark ? call->args[0] : node;
  });
}

Expr derivative(const Expr& e, const Expr& by) {
  const Expr result = Tangents(by).of(e);
  return result.defined() ? ir::substitute_in_all_lets(result) : result;
}

Expr plus(const Expr& a, const Expr& b) { return !a.defined() ? b : !b.defined() ? a : a + b; }

Expr times(const Expr& a, const Expr& b) {
  if (!a.defined() || !b.defined()) return {};
  return ir::is_const_one(a) ? b : ir::is_const_one(b) ? a : a * b;
}

}  // namespace halyard::internal
