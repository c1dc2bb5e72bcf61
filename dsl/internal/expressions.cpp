#include "dsl/internal/expressions.h"

#include <sstream>

#include "dsl/internal/text.h"

namespace halyard::internal {
namespace {

constexpr char kSymbolMark = '$';
constexpr char kReadMark = '@';
constexpr char kRoundingMark = '~';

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

}  // namespace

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
  return ir::Call::make(type, kReadMark + read.name, read.index, ir::Call::PureExtern);
}

std::optional<Read> as_read(const Expr& e) {
  const ir::Call* call = as_marked_call(e, kReadMark);
  if (call == nullptr) return {};
  return Read{call->name.substr(1), call->args};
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

Expr rewrite(const Expr& e, const std::function<Expr(const Expr&)>& f) {
  return e.defined() ? Rewriter(f).mutate(e) : e;
}

void for_each_node(const Expr& e, const std::function<void(const Expr&)>& f) {
  rewrite(e, [&](const Expr& node) {
    f(node);
    return node;
  });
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
