#include "dsl/internal/ir/expressions.h"

#include <memory_resource>
#include <sstream>
#include <unordered_map>
#include <unordered_set>

#include "base/text.h"

namespace halyard::internal {
namespace {

constexpr char kSymbolMark = '$';
constexpr char kReadMark = '@';
constexpr char kRoundingMark = '~';
constexpr char kStateMark = '^';
constexpr char kComponentMark = '#';
const std::string kMultiplyAdd = "halyard_multiply_add", kInvariant = "halyard_invariant";
const std::string kFallbackSum = "halyard_finite_or_sum", kFallbackLoop = "halyard_term";

const ir::Call* as_marked_call(const Expr& e, char mark) {
  const auto* call = e.as<ir::Call>();
  return call != nullptr && call->name.starts_with(mark) ? call : nullptr;
}

class Rewriter : public ir::IRGraphMutator {
 public:
  explicit Rewriter(const std::function<Expr(const Expr&)>& f) : f_(f) {}
  using IRGraphMutator::mutate;

  Expr mutate(const Expr& e) override {
    const auto known = done_.find(e);
    if (known != done_.end()) return known->second;
    return done_[e] = f_(IRMutator::mutate(e));  // NOLINT(bugprone-parent-virtual-call)
  }

 private:
  const std::function<Expr(const Expr&)>& f_;
  std::map<Expr, Expr, Halide::ExprCompare> done_;
};

class Walker : public ir::IRGraphVisitor {
 public:
  explicit Walker(const std::function<void(const Expr&)>& f) : f_(f) {}
  using IRGraphVisitor::include;

  void include(const Expr& e) override {
    if (!e.defined() || !seen_.insert(e.get()).second) return;
    e.accept(this);
    f_(e);
  }

 private:
  const std::function<void(const Expr&)>& f_;
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_set<const void*> seen_{&memory_};
};

class Complexity : public ir::IRGraphVisitor {
 public:
  using IRGraphVisitor::include;

  void include(const Expr& e) override {
    constexpr int kMostDepth = 1000;
    constexpr int64_t kMostNodes = 100'000'000;
    if (!e.defined()) return;
    Size& own = known_[e.get()];
    if (own.nodes == 0 && level_ < kMostDepth) {
      const ir::ScopedValue deeper(level_, level_ + 1);
      const ir::ScopedValue counting(parent_, &(own = {1, 1}));
      e.accept(this);
    }
    if (own.nodes == 0 || own.depth > kMostDepth)
      fail("an expression is more than {} operations deep: use a reduction", kMostDepth);
    if (own.nodes > kMostNodes)
      fail("an expression has more than {} operations: give the values that it repeats stages",
           kMostNodes);
    if (parent_ != nullptr)
      *parent_ = {std::max(parent_->depth, own.depth + 1), parent_->nodes + own.nodes};
  }

 private:
  struct Size {
    int depth = 0;
    int64_t nodes = 0;
  };
  std::unordered_map<const void*, Size> known_;
  Size* parent_ = nullptr;
  int level_ = 0;
};

}  // namespace

void check_complexity(const Expr& e) { Complexity().include(e); }

std::string as_loop(const Expr& e) {
  const auto* variable = e.as<ir::Variable>();
  return variable != nullptr && !variable->name.starts_with(kSymbolMark) ? variable->name : "";
}

Expr make_symbol(const std::string& name, Halide::Type type) {
  // With a parameter, so that plain Halide does not take it for a loop that is not there.
  return ir::Variable::make(type, kSymbolMark + name,
                            Halide::Parameter(type, false, 0, kSymbolMark + name));
}

std::string as_symbol(const Expr& e) {
  const auto* variable = e.as<ir::Variable>();
  return variable != nullptr && variable->name.starts_with(kSymbolMark) ? variable->name.substr(1)
                                                                        : "";
}

Expr make_read(Halide::Type type, const Read& read) {
  const std::string suffix =
      read.component > 0 ? kComponentMark + std::to_string(read.component) : "";
  return ir::Call::make(type, kReadMark + read.name + suffix, read.index, ir::Call::PureExtern);
}

std::optional<Read> as_read(const Expr& e) {
  const ir::Call* call = as_marked_call(e, kReadMark);
  if (call == nullptr) return {};
  const size_t mark = call->name.find(kComponentMark);
  if (mark == std::string::npos) return Read{call->name.substr(1), call->args};
  return Read{call->name.substr(1, mark - 1), call->args, std::stoi(call->name.substr(mark + 1))};
}

Expr make_rounding(const Rounding& rounding) {
  return ir::Call::make(rounding.value.type(), kRoundingMark + name_of(rounding.dtype),
                        {rounding.value}, ir::Call::PureExtern);
}

std::optional<Rounding> as_rounding(const Expr& e) {
  const ir::Call* call = as_marked_call(e, kRoundingMark);
  if (call == nullptr) return {};
  return Rounding{parse_dtype(call->name.substr(1)), call->args[0]};
}

Expr state_variable(Halide::Type type, int64_t component) {
  return ir::Call::make(type, kStateMark + std::to_string(component), {}, ir::Call::PureExtern);
}

Expr substitute_state(const Index& state, const Expr& e) {
  return rewrite(e, [&](const Expr& node) {
    const ir::Call* call = as_marked_call(node, kStateMark);
    return call != nullptr ? state.at(std::stoi(call->name.substr(1))) : node;
  });
}

Expr make_multiply_add(const Expr& a, const Expr& b, const Expr& c) {
  return ir::Call::make(a.type(), kMultiplyAdd, {a, b, c}, ir::Call::PureExtern);
}

const ir::Call* as_multiply_add(const Expr& e) {
  const auto* call = e.as<ir::Call>();
  return call != nullptr && call->name == kMultiplyAdd ? call : nullptr;
}

Expr make_fallback_sum(const Expr& estimate, const Index& extents,
                       const std::function<Expr(const Index&)>& term) {
  // Halide takes an impure call to have any value, so each of these has its loop's bounds.
  Index loops;
  for (const Expr& extent : extents) {
    const Expr any = ir::Call::make(Halide::Int(32), kFallbackLoop,
                                    {static_cast<int>(loops.size())}, ir::Call::Extern);
    loops.push_back(clamp(any, 0, extent - 1));
  }
  Index arguments = {estimate, term(loops)};
  arguments.insert(arguments.end(), extents.begin(), extents.end());
  return ir::Call::make(estimate.type(), kFallbackSum, arguments, ir::Call::PureExtern);
}

std::optional<FallbackSum> as_fallback_sum(const Expr& e) {
  const auto* call = e.as<ir::Call>();
  if (call == nullptr || call->name != kFallbackSum) return {};
  const auto term = [general = call->args[1]](const Index& loops) {
    return rewrite(general, [&](const Expr& node) {
      const auto* loop = node.as<ir::Call>();
      return loop != nullptr && loop->name == kFallbackLoop ? loops[*as_constant(loop->args[0])]
                                                            : node;
    });
  };
  return FallbackSum{call->args[0], {call->args.begin() + 2, call->args.end()}, term};
}

bool has_fallback_sum(const Expr& e) {
  return has_node(e, [](const Expr& node) { return as_fallback_sum(node).has_value(); });
}

Expr either(const Expr& predicate, const Expr& then, const Expr& otherwise) {
  if (ir::is_const(predicate)) return ir::is_const_one(predicate) ? then : otherwise;
  return ir::Call::make(then.type(), ir::Call::if_then_else, {predicate, then, otherwise},
                        ir::Call::PureIntrinsic);
}

bool is_branch(const Expr& e) {
  return ir::Call::as_intrinsic(e, {ir::Call::if_then_else}) != nullptr;
}

bool has_effect(const Expr& e) {
  const auto* call = e.as<ir::Call>();
  return call != nullptr && !call->is_pure();
}

std::vector<Expr> terms_of(const Expr& condition) {
  if (!condition.defined()) return {};
  const auto* both = condition.as<ir::And>();
  if (both == nullptr) return {condition};
  std::vector<Expr> terms = terms_of(both->a);
  std::ranges::copy(terms_of(both->b), std::back_inserter(terms));
  return terms;
}

Expr conjunction(const Expr& a, const Expr& b) {
  return !a.defined() ? b : !b.defined() ? a : a && b;
}

bool has_node(const Expr& e, const std::function<bool(const Expr&)>& test) {
  bool found = false;
  for_each_node(e, [&](const Expr& node) { found = found || test(node); });
  return found;
}

bool has_load(const Expr& e) {
  return has_node(e, [](const Expr& node) { return node.as<ir::Load>() != nullptr; });
}

Expr rewrite(const Expr& e, const std::function<Expr(const Expr&)>& f) {
  return e.defined() ? Rewriter(f).mutate(e) : e;
}

void for_each_node(const Expr& e, const std::function<void(const Expr&)>& f) {
  Walker(f).include(e);
}

Expr substitute_loops(const std::map<std::string, Expr>& values, const Expr& e) {
  return rewrite(e, [&](const Expr& node) {
    const auto it = values.find(as_loop(node));
    return it == values.end() ? node : it->second;
  });
}

std::vector<Read> reads_in(const Expr& e) {
  std::vector<Read> reads;
  for_each_node(e, [&](const Expr& node) {
    if (auto read = as_read(node)) reads.push_back(std::move(*read));
  });
  return reads;
}

std::vector<std::string> loops_in(const Expr& e) {
  std::vector<std::string> loops;
  for_each_node(e, [&](const Expr& node) {
    const std::string name = as_loop(node);
    if (!name.empty() && std::ranges::count(loops, name) == 0) loops.push_back(name);
  });
  return loops;
}

std::set<std::string> symbols_in(const Expr& e) {
  std::set<std::string> symbols;
  for_each_node(e, [&](const Expr& node) { symbols.insert(as_symbol(node)); });
  symbols.erase("");
  return symbols;
}

Expr exponent_above(const Expr& n) {
  return 32 - count_leading_zeros(Halide::cast<uint32_t>(n - 1));
}

// As for runtime::RowDivisor.
Expr divide_by_size(const Expr& number, const Expr& size) {
  using Halide::cast;
  const Expr divisor = max(size, 1), shift = cast<uint64_t>(31 + exponent_above(divisor));
  const Expr multiplier =
      cast<uint32_t>(((cast<uint64_t>(1) << shift) / cast<uint64_t>(divisor)) + 1);
  return cast<int>((cast<uint64_t>(cast<uint32_t>(number)) * cast<uint64_t>(multiplier)) >> shift);
}

Expr dividend_of(const Expr& e) {
  const auto inside_cast = [](const Expr& node) {
    return node.as<ir::Cast>() != nullptr ? node.as<ir::Cast>()->value : Expr();
  };
  const ir::Call* shift = ir::Call::as_intrinsic(inside_cast(e), {ir::Call::shift_right});
  const auto* scaled = shift != nullptr ? shift->args[0].as<ir::Mul>() : nullptr;
  const auto is_exponent = [](const Expr& node) {
    return ir::Call::as_intrinsic(node, {ir::Call::count_leading_zeros}) != nullptr;
  };
  if (scaled == nullptr || !has_node(shift->args[1], is_exponent) || !loops_in(scaled->b).empty())
    return {};
  return inside_cast(inside_cast(scaled->a));
}

Expr make_invariant(const Expr& e) {
  return reads_in(e).empty()
             ? e
             : ir::Call::make(e.type(), kInvariant, {without_hints(e)}, ir::Call::PureExtern);
}

const ir::Call* as_invariant(const Expr& e) {
  const auto* call = e.as<ir::Call>();
  return call != nullptr && call->name == kInvariant ? call : nullptr;
}

Expr without_hints(const Expr& e) {
  return rewrite(e, [](const Expr& node) {
    if (const ir::Call* call = as_invariant(node)) return call->args[0];
    const ir::Call* hint =
        ir::Call::as_intrinsic(node, {ir::Call::likely, ir::Call::likely_if_innermost,
                                      ir::Call::promise_clamped, ir::Call::unsafe_promise_clamped});
    return hint != nullptr ? hint->args[0] : node;
  });
}

Expr in_int64(const Expr& e) {
  if (const auto* op = e.as<ir::Add>()) return in_int64(op->a) + in_int64(op->b);
  if (const auto* op = e.as<ir::Sub>()) return in_int64(op->a) - in_int64(op->b);
  if (const auto* op = e.as<ir::Mul>()) return in_int64(op->a) * in_int64(op->b);
  if (const auto* op = e.as<ir::Div>()) return in_int64(op->a) / in_int64(op->b);
  if (const auto* op = e.as<ir::Min>()) return min(in_int64(op->a), in_int64(op->b));
  if (const auto* op = e.as<ir::Max>()) return max(in_int64(op->a), in_int64(op->b));
  if (const auto* op = e.as<ir::Select>())
    return select(op->condition, in_int64(op->true_value), in_int64(op->false_value));
  return Halide::cast<int64_t>(e);
}

Expr divide_up(const Expr& n, const Expr& size) { return (n + (size - 1)) / size; }

bool same_value(const Expr& a, const Expr& b) {
  return ir::graph_equal(a, b) || ir::is_const_zero(ir::simplify(a - b));
}

std::optional<int> as_constant(const Expr& e) {
  const auto value = ir::as_const_int(e);
  if (!value) return {};
  return static_cast<int>(*value);
}

std::string to_text(const Expr& e) {
  std::ostringstream stream;
  ir::IRPrinter(stream).print_no_parens(e);
  std::string text;
  for (const char c : stream.str()) {
    if (c != kSymbolMark && c != kReadMark) text += c == '/' ? "//" : std::string(1, c);
  }
  return text;
}

}  // namespace halyard::internal
