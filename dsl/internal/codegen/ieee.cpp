#include "dsl/internal/codegen/ieee.h"

#include <cfloat>

#include "dsl/internal/codegen/elementary.h"
#include "dsl/internal/codegen/numerics.h"
#include "dsl/math.h"

namespace halyard::internal {
namespace {

using Halide::cast;

bool is_number(const Expr& e) {
  const auto value = ir::as_const_float(e);
  return value && !std::isnan(*value);
}

// The minimum, or the maximum. NaN wins.
Expr extreme(const Expr& a, const Expr& b, bool least) {
  if (is_number(a) && !is_number(b)) return extreme(b, a, least);
  const Expr picked = select(least ? b < a : a < b, b, a);
  return is_number(b) ? picked : select(is_nan(b), b, picked);
}

// Cut towards zero and to the type's range. NaN gives 0.
Expr saturated(Halide::Type type, const Expr& x) {
  const double past = std::ldexp(1.0, type.bits() - (type.is_int() ? 1 : 0));
  const Expr low = ir::make_const(x.type(), type.is_int() ? -past : 0.0),
             high = ir::make_const(x.type(), past);
  const Expr inside = select(low < x && x < high, x, ir::make_zero(x.type()));
  return select(low < x, select(x < high, cast(type, inside), type.max()), is_nan(x),
                ir::make_zero(type), type.min());
}

// Without an instruction for it, Halide goes through an integer, which has no -0 and overflows.
Expr nearest_whole(const Expr& x) {
  const Expr all_whole = ir::make_const(x.type(), x.type().bits() == 32 ? 0x1p23 : 0x1p52);
  return select(abs(x) < 0.5f || abs(x) == 0.5f, x * 0, abs(x) < all_whole, Halide::round(x), x);
}

// A power of two changes no digit, and keeps the squares in range.
Expr scaled_hypot(const Expr& a, const Expr& b) {
  const int reach = a.type().bits() == 32 ? 50 : 450, shift = a.type().bits() == 32 ? 100 : 600;
  const auto power = [&](int n) { return ir::make_const(a.type(), std::ldexp(1.0, n)); };
  const Expr large = power(reach) < abs(a) || power(reach) < abs(b);
  const Expr small = abs(a) < power(-reach) && abs(b) < power(-reach);
  const Expr scale = select(large, power(-shift), small, power(shift), power(0));
  const Expr root = Halide::hypot(a * scale, b * scale) *
                    select(large, power(shift), small, power(-shift), power(0));
  const Expr infinity = a.type().max();
  return select(abs(a) == infinity || abs(b) == infinity, infinity, root);
}

// The x of rough_exp2_nonpositive(x, Underflow::to_zero), which starts with a power of two.
Expr as_rough_exp2(const ir::Mul* op) {
  if (op->type != Halide::Float(32) || op->a.as<ir::Reinterpret>() == nullptr) return {};
  Expr x;
  for_each_node(op->a, [&](const Expr& node) {
    if (const auto* limited = node.as<ir::Select>()) x = limited->false_value;
  });
  const bool matches = x.defined() && x.type() == op->type &&
                       ir::graph_equal(Expr(op), rough_exp2_nonpositive(x, Underflow::to_zero));
  return matches ? x : Expr();
}

class ToIeee : public ir::IRGraphMutator {
 public:
  ToIeee(Backend backend, bool index) : backend_(backend), index_(index) {}

 private:
  using IRGraphMutator::visit;

  // The C library's function of this name, or the device's.
  Expr library_call(std::string name, const Index& arguments) const {
    const Halide::Type type = arguments[0].type();
    if (backend_ != Backend::opencl && type.bits() == 32) name += 'f';
    if (backend_ == Backend::cuda) name = "__nv_" + name;
    return ir::Call::make(type, name, arguments, ir::Call::PureExtern);
  }

  // Halide picks the versions of CUDA's functions that take a subnormal for zero.
  Expr with_subnormals(const std::string& name, const Index& a) const {
    if (backend_ != Backend::cuda || a[0].type().bits() != 32) return library_call(name, a);
    const auto is_subnormal = [](const Expr& x) { return x != 0 && abs(x) < FLT_MIN; };
    return either(is_subnormal(a[0]) || is_subnormal(a[1]),
                  cast<float>(library_call(name, {cast<double>(a[0]), cast<double>(a[1])})),
                  library_call(name, a));
  }

  // For CUDA, Halide's abs() keeps the sign of a zero.
  Expr magnitude(const Expr& x) const {
    return backend_ == Backend::cuda ? library_call("fabs", {x}) : abs(x);
  }

  // On x86, Halide takes a <= b as !(b < a).
  Expr at_most(const Expr& a, const Expr& b) {
    const Expr low = mutate(a), high = mutate(b);
    return low < high || low == high;
  }
  Expr visit(const ir::LE* op) override {
    return op->a.type().is_float() ? at_most(op->a, op->b) : IRGraphMutator::visit(op);
  }
  Expr visit(const ir::GE* op) override {
    return op->a.type().is_float() ? at_most(op->b, op->a) : IRGraphMutator::visit(op);
  }

  Expr visit(const ir::Min* op) override {
    if (!op->type.is_float() || index_) return IRGraphMutator::visit(op);
    return extreme(mutate(op->a), mutate(op->b), true);
  }
  Expr visit(const ir::Max* op) override {
    if (!op->type.is_float() || index_) return IRGraphMutator::visit(op);
    return extreme(mutate(op->a), mutate(op->b), false);
  }

  Expr visit(const ir::Cast* op) override {
    if (!op->value.type().is_float() || op->type.is_float()) return IRGraphMutator::visit(op);
    if (op->type.is_bool()) return mutate(op->value) != 0;
    return index_ ? IRGraphMutator::visit(op) : saturated(op->type, mutate(op->value));
  }

  // Halide spells -x as 0 - x, which loses the sign of a zero.
  Expr visit(const ir::Sub* op) override {
    if (!op->type.is_float() || !ir::is_const_zero(op->a)) return IRGraphMutator::visit(op);
    return mutate(op->b) * -1;
  }

  // It refuses a constant divisor of zero.
  Expr visit(const ir::Div* op) override {
    const auto divisor = ir::as_const_float(op->b);
    if (!divisor || *divisor != 0) return IRGraphMutator::visit(op);
    return mutate(op->a) * ir::make_const(op->type, std::copysign(INFINITY, *divisor));
  }

  // Exact, and with the divisor's sign, as in Python.
  Expr visit(const ir::Mod* op) override {
    if (!op->type.is_float() || index_) return IRGraphMutator::visit(op);
    const Expr b = mutate(op->b), rest = with_subnormals("fmod", {mutate(op->a), b});
    return select((rest < 0 && 0 < b) || (0 < rest && b < 0), rest + b, rest);
  }

  // erf() leaves no call, but a polynomial that overflows. It starts with the argument's sign.
  Expr visit(const ir::Mul* op) override {
    if (const Expr x = backend_ == Backend::cuda ? as_rough_exp2(op) : Expr(); x.defined())
      return ir::Call::make(op->type, kFastExp2, {mutate(x)}, ir::Call::PureExtern);
    const auto* sign = op->a.as<ir::Select>();
    const auto* negative = sign != nullptr ? sign->condition.as<ir::LT>() : nullptr;
    if (negative == nullptr || negative->a.type() != Halide::Float(32) ||
        !ir::graph_equal(Expr(op), ir::substitute_in_all_lets(Halide::erf(negative->a))))
      return IRGraphMutator::visit(op);
    const Expr x = mutate(negative->a);
    return select(4 < abs(x), select(x < 0, -1.0f, 1.0f), x == 0, x,
                  ir::substitute_in_all_lets(Halide::erf(x)));
  }

  // Nor does hypot(), whose squares overflow.
  Expr square_root(const ir::Call* op) {
    const auto* sum = op->args[0].as<ir::Add>();
    const auto* first = sum != nullptr ? sum->a.as<ir::Mul>() : nullptr;
    const auto* second = sum != nullptr ? sum->b.as<ir::Mul>() : nullptr;
    if (first == nullptr || second == nullptr || !first->a.same_as(first->b) ||
        !second->a.same_as(second->b))
      return IRGraphMutator::visit(op);
    return scaled_hypot(mutate(first->a), mutate(second->a));
  }

  Expr visit(const ir::Call* op) override {
    if (const auto sum = as_fallback_sum(op); sum && backend_ != Backend::cpu)
      return mutate(sum->estimate);
    if (op->name == "sqrt_f32" || op->name == "sqrt_f64") return square_root(op);
    const bool reads = as_read(op) || op->call_type == ir::Call::Halide;
    Index a;
    for (const Expr& arg : op->args)
      a.push_back(reads ? to_ieee(arg, backend_, true) : mutate(arg));
    if (op->name == "exp_f32") return exp_f32(a[0]);
    if (op->name == "tanh_f32") return mutate(hyperbolic_tangent(op->args[0]));
    if (op->name == "log_f32") return log_f32(a[0]);
    if (op->name == "pow_f32") return with_subnormals("pow", a);
    if (op->name == "acosh_f32") return select(a[0] < 1, NAN, Halide::acosh(a[0]));
    if (op->type.is_float() && op->is_intrinsic(ir::Call::abs)) return magnitude(a[0]);
    if (op->type.is_float() && op->is_intrinsic(ir::Call::round)) return nearest_whole(a[0]);
    // These two become arithmetic only once strict_float has been applied.
    if (op->type.is_float() && op->is_intrinsic(ir::Call::absd)) return magnitude(a[0] - a[1]);
    if (op->type.is_float() && op->is_intrinsic(ir::Call::lerp) && a[2].type() == op->type)
      return a[0] * (1 - a[2]) + a[1] * a[2];
    return ir::Call::make(op->type, op->name, a, op->call_type, op->func, op->value_index,
                          op->image, op->param);
  }

  Backend backend_;
  bool index_;
};

}  // namespace

Expr to_ieee(const Expr& e, Backend backend, bool index) {
  return e.defined() ? ToIeee(backend, index).mutate(e) : e;
}

bool is_device_call(const Expr& e) {
  const auto* call = e.as<ir::Call>();
  return call != nullptr &&
         (call->name.starts_with("__nv_") || call->name == "pow" || call->name == "fmod");
}

Nest to_ieee(Nest nest) {
  const Backend backend = nest.target.backend;
  const Halide::Target target(nest.target.halide_target());
  for (Stage& stage : nest.stages) {
    if (!nest.target.is_gpu())
      stage.rewrite_expressions([&](const Expr& e) { return widen_marked(e, target); });
    for (Write& write : stage.writes) {
      for (Expr& e : write.index) e = to_ieee(e, backend, true);
      write.value = to_ieee(write.value, backend);
    }
    for (Expr& e : stage.initial) e = to_ieee(e, backend);
    stage.condition = to_ieee(stage.condition, backend);
    // Where a prefetch names an element that the stage reads, the two must stay equal.
    stage.rewrite_prefetches([&](const Expr& e) { return to_ieee(e, backend, true); });
  }
  return nest;
}

}  // namespace halyard::internal
