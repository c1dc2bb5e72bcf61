#include "dsl/internal/ir/sizes.h"

#include <bit>

#include "base/text.h"

namespace halyard::internal {
namespace {

using Halide::cast;

constexpr int kMaxFits = 3;

Expr placeholder(const char* name, const Expr& a, const Expr& b) {
  return ir::Call::make(Halide::Int(32), name, {a, b}, ir::Call::PureExtern);
}

const ir::Call* as_placeholder(const Expr& e, std::string_view name) {
  const auto* call = e.as<ir::Call>();
  return call != nullptr && call->name == name ? call : nullptr;
}

class Uniformity : public ir::IRGraphVisitor {
 public:
  using IRGraphVisitor::include;
  void include(const Expr& e) override {
    if (const auto* variable = e.as<ir::Variable>()) uniform &= variable->param.defined();
    if (const auto* call = e.as<ir::Call>())
      uniform &=
          call->is_pure() && !call->name.starts_with("halyard_") && !as_read(e) && !as_rounding(e);
    uniform &= e.as<ir::Load>() == nullptr;
    if (uniform) IRGraphVisitor::include(e);
  }

  bool uniform = true;
};

std::optional<int64_t> bound_over_fits(const Expr& e, int depth) {
  Expr outermost;
  for_each_node(e, [&](const Expr& node) {
    if (as_placeholder(node, "fit") != nullptr) outermost = node;
  });
  if (!outermost.defined())
    return ir::as_const_int(ir::find_constant_bound(ir::simplify(e), ir::Direction::Upper));
  if (depth == kMaxFits) fail("one size depends on more than {} uses of gpu_spread", kMaxFits);
  int64_t bound = INT64_MIN;
  for (int n = as_constant(outermost.as<ir::Call>()->args[1]).value_or(1); n > 0; n /= 2) {
    const auto one = bound_over_fits(ir::substitute(outermost, n, e), depth + 1);
    if (!one) return {};
    bound = std::max(bound, *one);
  }
  return bound;
}

// The coefficient of each product of factors that are not sums or products themselves.
class Polynomial {
 public:
  Expr expand(const Expr& e) {
    Expr sum = 0;
    for (const auto& [factors, coefficient] : terms(e)) {
      Expr term = static_cast<int>(coefficient);
      for (const size_t factor : factors) term = atoms_[factor] * term;
      sum += term;
    }
    return sum;
  }

 private:
  using Terms = std::map<std::multiset<size_t>, int64_t>;

  Terms terms(const Expr& e) {
    if (const auto constant = as_constant(e)) return {{{}, *constant}};
    if (const auto* op = e.as<ir::Sub>()) return terms(op->a + (op->b * -1));
    Terms result;
    if (const auto* op = e.as<ir::Add>()) {
      result = terms(op->a);
      for (const auto& [factors, coefficient] : terms(op->b)) result[factors] += coefficient;
    } else if (const auto* op = e.as<ir::Mul>()) {
      const Terms right = terms(op->b);
      for (const auto& [a, x] : terms(op->a)) {
        for (const auto& [b, y] : right) {
          std::multiset<size_t> both = a;
          both.insert(b.begin(), b.end());
          result[both] += x * y;
        }
      }
    } else {
      const auto known =
          std::ranges::find_if(atoms_, [&](const Expr& atom) { return ir::graph_equal(atom, e); });
      result[{static_cast<size_t>(known - atoms_.begin())}] = 1;
      if (known == atoms_.end()) atoms_.push_back(e);
    }
    return result;
  }

  Index atoms_;
};

}  // namespace

Expr simplified(const Expr& e) { return ir::substitute_in_all_lets(ir::simplify(e)); }

Expr difference(const Expr& a, const Expr& b) {
  return simplified(Polynomial().expand(simplified(a) - simplified(b)));
}

std::string size_text(const Expr& e) {
  return to_text(rewrite(e, [](const Expr& node) {
    const auto* op = node.as<ir::Max>();
    return op != nullptr && as_placeholder(op->a, "fit") != nullptr && ir::is_const_one(op->b)
               ? op->a
               : node;
  }));
}

Expr fit(const Expr& count, int most) {
  const Expr simple = ir::simplify(count);
  if (const auto known = as_constant(simple); known || most == 1)
    return static_cast<int>(std::bit_ceil<unsigned>(std::clamp(known.value_or(1), 1, most)));
  // The max is for Halide, which needs the sign of a factor to bound a product.
  return max(placeholder("fit", simple, most), 1);
}

Expr quotient(const Expr& number, const Expr& size) {
  if (const auto known = as_constant(ir::simplify(size)))
    return *known <= 1 ? number : number / *known;
  return placeholder("quotient", number, size);
}

bool is_uniform(const Expr& e) {
  Uniformity visitor;
  visitor.include(e);
  return visitor.uniform;
}

std::optional<int64_t> constant_bound(const Expr& e) { return bound_over_fits(in_int64(e), 0); }

Expr expand_sizes(const Expr& e) {
  return rewrite(e, [](const Expr& node) {
    if (const ir::Call* call = as_placeholder(node, "fit"))
      return cast<int>(cast<uint32_t>(1) << exponent_above(clamp(call->args[0], 1, call->args[1])));
    const ir::Call* call = as_placeholder(node, "quotient");
    return call != nullptr ? divide_by_size(call->args[0], call->args[1]) : node;
  });
}

}  // namespace halyard::internal
