// A tile tests each of its vectors against the ends of the axes, clamps each index, and asks again
// and again which options the call has. This gives it a second copy with no tests, for when it lies
// wholly inside and the options are the usual ones. Halide's loop partitioning does the same for
// one loop at a time, and only where it can solve each test for that loop's variable.
#include <ranges>

#include "dsl/internal/cpu/passes.h"

namespace halyard::internal {
namespace {

using ir::Stmt;

// To decide a test, the pass imagines a call with huge sizes and small parameters, and a tile that
// is far from both ends of every axis. The copy runs only where each decision is checked to hold.
constexpr double kPosition = 0x1p20, kSize = 0x1p40, kFar = kPosition / 16;

struct Imagined {
  double value = NAN;
  bool moves = false;  // with the tile
};

Imagined imagine(const Expr& e, const ir::Scope<Imagined>& known) {
  const auto both = [&](const auto* op, const auto& f) -> Imagined {
    const Imagined a = imagine(op->a, known), b = imagine(op->b, known);
    if (std::isnan(a.value + b.value)) return {};
    return {f(a.value, b.value), a.moves || b.moves};
  };
  // Positions are divided to find the axes of a fused loop.
  const auto part = [](double a, double) { return std::abs(a) < kFar ? NAN : a; };
  if (const auto number = ir::as_const_int(e)) return {static_cast<double>(*number)};
  if (const auto* op = e.as<ir::Variable>())
    return known.contains(op->name) ? known.get(op->name) : Imagined{};
  if (const auto* op = e.as<ir::Cast>())
    return e.type().is_int() ? imagine(op->value, known) : Imagined{};
  if (const auto* op = e.as<ir::Broadcast>()) return imagine(op->value, known);
  if (const auto* op = e.as<ir::Ramp>())
    return ir::is_const(op->stride) ? imagine(op->base, known) : Imagined{};
  if (const auto* op = e.as<ir::Add>()) return both(op, std::plus{});
  if (const auto* op = e.as<ir::Sub>()) return both(op, std::minus{});
  if (const auto* op = e.as<ir::Min>()) return both(op, std::ranges::min);
  if (const auto* op = e.as<ir::Max>()) return both(op, std::ranges::max);
  if (const auto* op = e.as<ir::Div>()) return both(op, part);
  if (const auto* op = e.as<ir::Mod>()) return both(op, part);
  if (const auto* op = e.as<ir::Mul>())
    return both(op, [](double a, double b) {
      return std::min(std::abs(a), std::abs(b)) < kFar ? a * b : NAN;
    });
  return {};
}

// Whether a let may be put into its uses, and must be for the tests in it to be seen.
bool hides_tests(const Expr& value) {
  const auto is_costly = [](const Expr& e) {
    return e.as<ir::Call>() != nullptr || e.as<ir::Load>() != nullptr || e.type().is_float() ||
           e.as<ir::Div>() != nullptr || e.as<ir::Mod>() != nullptr;
  };
  return (value.type().is_int() || value.type().is_bool()) && !has_node(value, is_costly);
}

// What is in scope around a tile.
struct Surroundings {
  ir::Scope<Imagined> values;
  ir::Scope<Expr> lets;
  std::set<std::string> parameters;
  std::map<std::string, OptionalBuffer> optional_inputs;
};

// Makes the copy of a statement, and collects what it takes for granted.
class Interior : public ir::IRMutator {
 public:
  explicit Interior(Surroundings& around) : around_(around) {}

  // Undefined if it has decided nothing.
  Expr condition() const {
    Expr all;
    for (const Expr& option : options_) all = conjunction(all, option);
    for (const auto& [sum, most] : limits_)
      all = conjunction(all, sum <= ir::make_const(sum.type(), most));
    return all;
  }

  std::set<std::string> optional_inputs;  // that it reads

 private:
  using IRMutator::visit;

  // Whether a - b + bias <= 0, if that is clear inside. `other_bias` is for b - a.
  std::optional<bool> decide(const Expr& a, const Expr& b, int bias, int other_bias) {
    if (!a.type().is_int() || a.type().bits() < 32) return {};
    const Imagined gap = imagine(a - b, around_.values);
    if (!gap.moves || !(std::abs(gap.value) >= kFar)) return {};
    const bool holds = gap.value < 0;
    const ir::Interval range = ir::bounds_of_expr_in_scope(holds ? a - b : b - a, loops_);
    if (!range.has_upper_bound() || range.max.type().is_vector()) return {};
    Expr sum = ir::simplify(range.max);
    int64_t most = holds ? -bias : -other_bias;
    if (const auto* op = sum.as<ir::Add>(); op != nullptr && ir::as_const_int(op->b)) {
      most -= ir::as_const_int(op->b).value_or(0);
      sum = op->a;
    }
    int64_t& limit = limits_.try_emplace(sum, most).first->second;
    limit = std::min(limit, most);
    return holds;
  }

  template <class Op>
  Expr pick(const Op* op, bool least) {
    const Expr a = mutate(op->a), b = mutate(op->b);
    const auto is_less = decide(a, b, 0, 0);
    return !is_less ? Op::make(a, b) : *is_less == least ? a : b;
  }
  Expr visit(const ir::Min* op) override { return pick(op, true); }
  Expr visit(const ir::Max* op) override { return pick(op, false); }

  template <class Op>
  Expr compare(const Op* op, int bias) {
    const Expr a = mutate(op->a), b = mutate(op->b);
    const auto holds = decide(a, b, bias, 1 - bias);
    return holds ? ir::make_bool(*holds, op->type.lanes()) : Op::make(a, b);
  }
  Expr visit(const ir::LT* op) override { return compare(op, 1); }
  Expr visit(const ir::LE* op) override { return compare(op, 0); }

  Expr visit(const ir::Variable* op) override {
    if (!around_.lets.contains(op->name)) return op;
    const auto [copy, is_new] = copies_.try_emplace(around_.lets.get(op->name));
    if (is_new) copy->second = mutate(copy->first);
    return copy->second;
  }

  Expr visit(const ir::Load* op) override {
    if (around_.optional_inputs.contains(op->name)) optional_inputs.insert(op->name);
    return IRMutator::visit(op);
  }

  // An index that is no longer clamped must become a plain ramp again, to be a plain load.
  Expr visit(const ir::Cast* op) override {
    if (op->type.element_of() != Halide::Int(64) ||
        op->value.type().element_of() != Halide::Int(32))
      return IRMutator::visit(op);
    const Expr value = ir::simplify(mutate(op->value));
    const auto* ramp = value.as<ir::Ramp>();
    if (ramp == nullptr || ramp->base.type().is_vector()) return ir::Cast::make(op->type, value);
    return ir::Ramp::make(in_int64(ramp->base), in_int64(ramp->stride), ramp->lanes);
  }

  Expr visit(const ir::Call* op) override {
    if (ir::Call::as_intrinsic(op, {ir::Call::widen_right_add, ir::Call::widen_right_sub,
                                    ir::Call::widening_add}) != nullptr &&
        op->type.element_of() == Halide::Int(64))
      return mutate(ir::lower_intrinsic(op));
    if (!is_branch(op)) return IRMutator::visit(op);
    Expr test = mutate(op->args[0]);
    if (const auto* same_in_all_lanes = test.as<ir::Broadcast>()) test = same_in_all_lanes->value;
    const auto is_more = [&](const Expr& e) {
      const auto* variable = e.as<ir::Variable>();
      return variable != nullptr
                 ? !around_.parameters.contains(variable->name)
                 : e.as<ir::Load>() != nullptr || e.as<ir::Ramp>() != nullptr || has_effect(e);
    };
    if (test.type().is_vector() || ir::is_const(ir::simplify(test)) || has_node(test, is_more))
      return IRMutator::visit(op);
    options_.insert(test);
    return mutate(op->args[1]);
  }

  template <class Let>
  decltype(Let::body) with_let(const Let* op) {
    if (!hides_tests(op->value)) {
      const ir::ScopedBinding<Imagined> unknown(around_.values, op->name, Imagined{});
      return IRMutator::visit(op);
    }
    return mutate(ir::graph_substitute(op->name, op->value, op->body));
  }
  Expr visit(const ir::Let* op) override { return with_let(op); }
  Stmt visit(const ir::LetStmt* op) override { return with_let(op); }

  Stmt visit(const ir::For* op) override {
    const Expr min = ir::simplify(mutate(op->min)), extent = ir::simplify(mutate(op->extent));
    const Imagined value = imagine(min, around_.values);
    const ir::Interval range(ir::bounds_of_expr_in_scope(min, loops_).min,
                             ir::bounds_of_expr_in_scope(min + extent - 1, loops_).max);
    const ir::ScopedBinding<Imagined> imagined(around_.values, op->name, value);
    const ir::ScopedBinding<ir::Interval> bounded(loops_, op->name, range);
    return ir::For::make(op->name, min, extent, op->for_type, op->partition_policy, op->device_api,
                         mutate(op->body));
  }

  Surroundings& around_;
  ir::Scope<ir::Interval> loops_;
  std::map<Expr, Expr, Halide::ExprCompare> copies_;
  std::map<Expr, int64_t, ir::IRDeepCompare> limits_;
  std::set<Expr, ir::IRDeepCompare> options_;
};

// Adds one copy of a stage's tiles: that for the loops whose `interiors` have the bit.
class AddCopy : public ir::IRMutator {
 public:
  AddCopy(const PassInput& kernel, const Stage& stage, unsigned bit) : func_(func_name(stage)) {
    for (const Level& level : stage.levels) {
      if ((level.interiors & bit) != 0 && level.kind < Level::Kind::vectorized)
        loops_.push_back(level.name);
    }
    const Definition& definition = *kernel.nest.definition;
    const runtime::Signature& signature = definition.interface.signature;
    const auto name_of = [&](int symbol) {
      return kernel.buffers.bind_symbols(definition.symbol(symbol)).as<ir::Variable>()->name;
    };
    for (const runtime::ParamSpec& param : signature.params)
      around_.parameters.insert(name_of(param.symbol));
    for (int i = 0; i < signature.symbols.count; ++i)
      around_.values.push(name_of(i), {around_.parameters.contains(name_of(i)) ? 1 : kSize});
    around_.optional_inputs = kernel.buffers.guarded_inputs(kernel.nest.stages);
  }

 private:
  using IRMutator::visit;

  Stmt visit(const ir::For* op) override {
    const std::string name = op->name.substr(0, op->name.rfind(".rebased"));
    const auto loop = std::ranges::find(loops_, name.substr(name.rfind('.') + 1));
    if (!name.starts_with(func_ + ".") || loop == loops_.end()) return IRMutator::visit(op);
    const ir::ScopedBinding<Imagined> position(around_.values, op->name, {kPosition, true});
    return ir::For::make(op->name, op->min, op->extent, op->for_type, op->partition_policy,
                         op->device_api,
                         loop + 1 == loops_.end() ? each_stage(op->body) : mutate(op->body));
  }

  template <class F>
  Stmt under(const ir::LetStmt* op, const F& f) {
    const Imagined value = imagine(op->value, around_.values);
    const ir::ScopedBinding<Imagined> imagined(around_.values, op->name, value);
    const ir::ScopedBinding<Expr> let(hides_tests(op->value), around_.lets, op->name, op->value);
    return ir::LetStmt::make(op->name, op->value, f(op->body));
  }
  Stmt visit(const ir::LetStmt* op) override {
    return under(op, [&](const Stmt& body) { return mutate(body); });
  }

  // Each stage has a test of its own, so that an unusual epilogue does not slow down the sum.
  Stmt each_stage(const Stmt& s) {
    if (const auto* op = s.as<ir::LetStmt>())
      return under(op, [&](const Stmt& body) { return each_stage(body); });
    if (const auto* op = s.as<ir::Allocate>()) {
      return ir::Allocate::make(op->name, op->type, op->memory_type, op->extents, op->condition,
                                each_stage(op->body), op->new_expr, op->free_function, op->padding);
    }
    if (const auto* op = s.as<ir::ProducerConsumer>())
      return ir::ProducerConsumer::make(op->name, op->is_producer, each_stage(op->body));
    const auto* block = s.as<ir::Block>();
    if (block != nullptr && (block->first.as<ir::ProducerConsumer>() != nullptr ||
                             block->rest.as<ir::Free>() != nullptr))
      return ir::Block::make(each_stage(block->first), each_stage(block->rest));
    // An earlier copy comes first.
    const auto* test = s.as<ir::IfThenElse>();
    if (test != nullptr && ir::Call::as_intrinsic(test->condition, {ir::Call::likely}) != nullptr &&
        test->else_case.defined())
      return ir::IfThenElse::make(test->condition, test->then_case, each_stage(test->else_case));
    return with_copy(s);
  }

  Stmt with_copy(const Stmt& s) {
    Interior interior(around_);
    Stmt copy = interior.mutate(s);
    const Expr condition = interior.condition();
    if (!condition.defined()) return s;
    copy = ir::simplify(ir::common_subexpression_elimination(copy));
    // The two sides are alike until guard_loads() tells each whether the input is there.
    for (const std::string& name : interior.optional_inputs | std::views::take(2))
      copy = ir::IfThenElse::make(around_.optional_inputs.at(name).present, copy, copy);
    return ir::IfThenElse::make(likely(condition), copy, s);
  }

  std::string func_;
  std::vector<std::string> loops_;
  Surroundings around_;
};

}  // namespace

ir::Stmt specialize_interior(const ir::Stmt& s, const PassInput& kernel) {
  Stmt result = s;
  for (const Stage& stage : kernel.nest.stages) {
    unsigned all = 0;
    for (const Level& level : stage.levels) all |= level.interiors;
    for (unsigned bit = 1; bit <= all; bit *= 2)
      result = AddCopy(kernel, stage, bit).mutate(result);
  }
  return result.same_as(s) ? s : ir::remove_likelies(result);
}

}  // namespace halyard::internal
