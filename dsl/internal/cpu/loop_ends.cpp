#include "dsl/internal/cpu/loop_ends.h"

#include <deque>

#include "base/text.h"
#include "dsl/internal/cpu/marks.h"

namespace halyard::internal {
namespace {

const std::string kMark = "halyard_limit_", kLoadMark = "halyard_load_", kUseMark = "halyard_use";

// Takes the loops and reads out of an expression.
class Arguments : public ir::IRGraphMutator {
 public:
  using IRGraphMutator::mutate;
  Expr mutate(const Expr& e) override {
    if (as_loop(e).empty() && !as_read(e)) return IRGraphMutator::mutate(e);
    const auto known =
        std::ranges::find_if(found, [&](const Expr& other) { return ir::graph_equal(e, other); });
    const auto position = known - found.begin();
    if (known == found.end()) found.push_back(e);
    return state_variable(e.type(), position);
  }

  Index found;
};

// Moves each end out of the loops that it does not depend on. Halide does not, if its arguments
// have anything in common.
class Hoist : public ir::IRMutator {
 public:
  using IRMutator::mutate;
  Expr mutate(const Expr& e) override {
    if (!e.defined() || !has_node(e, LoopEnds::is_end)) return e;
    return rewrite(ir::substitute_in_all_lets(e), [&](const Expr& node) {
      if (!LoopEnds::is_end(node)) return node;
      auto outermost = loops_.end();
      while (outermost != loops_.begin() && !ir::expr_uses_vars(node, outermost[-1].names))
        --outermost;
      if (outermost == loops_.end()) return node;
      auto& ends = outermost->ends;
      auto known = std::ranges::find_if(
          ends, [&](const auto& end) { return ir::graph_equal(end.second, node); });
      if (known == ends.end()) known = ends.insert(known, {ir::unique_name("limit"), node});
      return ir::Variable::make(node.type(), known->first);
    });
  }

 private:
  using IRMutator::visit;

  ir::Stmt visit(const ir::LetStmt* op) override {
    if (!loops_.empty()) loops_.back().names.push(op->name);
    return IRMutator::visit(op);
  }

  ir::Stmt visit(const ir::Allocate* op) override {
    if (!loops_.empty()) loops_.back().names.push(op->name);
    return IRMutator::visit(op);
  }

  ir::Stmt visit(const ir::For* op) override {
    const Expr min = mutate(op->min), extent = mutate(op->extent);
    loops_.emplace_back().names.push(op->name);
    ir::Stmt loop = ir::For::make(op->name, min, extent, op->for_type, op->partition_policy,
                                  op->device_api, mutate(op->body));
    for (const auto& [name, end] : loops_.back().ends) loop = ir::LetStmt::make(name, end, loop);
    loops_.pop_back();
    return loop;
  }

  struct Loop {
    ir::Scope<> names;  // that are defined in it
    std::vector<std::pair<std::string, Expr>> ends;
  };
  std::deque<Loop> loops_;
};

class Reveal : public ir::IRMutator {
 public:
  explicit Reveal(Index ends) : ends_(std::move(ends)) {}

 private:
  using IRMutator::visit;

  Expr visit(const ir::Call* op) override {
    if (op->name == kUseMark) return mutate(op->args[0]);
    Expr e = IRMutator::visit(op);
    if (op->name.starts_with(kLoadMark)) {
      const Index& a = e.as<ir::Call>()->args;
      return either(a[2],
                    ir::Load::make(op->type, op->name.substr(kLoadMark.size()), a[1], {}, {},
                                   ir::const_true(), {}),
                    0);
    }
    if (op->name.starts_with(kLargestMark)) return loop_variable(op->name);
    if (!LoopEnds::is_end(op)) return e;
    const Expr& end = ends_[std::stoi(op->name.substr(kMark.size()))];
    return ir::common_subexpression_elimination(substitute_state(e.as<ir::Call>()->args, end));
  }

  // Halide leaves the test in a loop that it has shortened.
  ir::Stmt visit(const ir::For* op) override {
    const auto* test = op->body.as<ir::IfThenElse>();
    const auto* less =
        test != nullptr && !test->else_case.defined() ? test->condition.as<ir::LT>() : nullptr;
    if (less == nullptr || less->a.type() != Halide::Int(32)) return IRMutator::visit(op);
    const Expr end = ir::simplify(less->b - less->a + loop_variable(op->name));
    if (ir::expr_uses_var(end, op->name) || has_load(end)) return IRMutator::visit(op);
    return ir::For::make(op->name, mutate(op->min),
                         min(mutate(op->extent), mutate(end) - mutate(op->min)), op->for_type,
                         op->partition_policy, op->device_api, mutate(test->then_case));
  }

  Index ends_;
};

bool has_lanes(const Stage& stage, const Expr& e) {
  return std::ranges::any_of(stage.levels, [&](const Level& level) {
    const auto is_used = [&](const std::string& loop) { return ir::expr_uses_var(e, loop); };
    return level.kind == Level::Kind::vectorized && std::ranges::any_of(level.origins, is_used);
  });
}

bool reads_only_indices(const Nest& nest, const Expr& e, bool or_steady_stages = false) {
  return std::ranges::all_of(reads_in(e), [&](const Read& read) {
    const int t = nest.definition->readable(read.name);
    return t >= 0 ? nest.definition->spec(t).type == runtime::kNone
                  : or_steady_stages && LoopEnds::is_steady(nest.stage(read.name));
  });
}

}  // namespace

Expr LoopEnds::hide_value(const Nest& nest, const Stage& stage, const Expr& value) {
  // Halide needs an end before the stages that give it have been computed.
  const Expr end = without_hints(without_stages(nest, value));
  if (has_lanes(stage, end)) return {};
  Arguments arguments;
  const Expr general = arguments.mutate(end);
  const auto known =
      std::ranges::find_if(ends_, [&](const Expr& e) { return ir::graph_equal(e, general); });
  const std::string name = kMark + std::to_string(known - ends_.begin());
  if (known == ends_.end()) ends_.push_back(general);
  return ir::Call::make(end.type(), name, arguments.found, ir::Call::PureExtern);
}

Expr LoopEnds::hide_test(const Nest& nest, const Stage& stage, const Expr& term) {
  const auto* less = term.as<ir::LT>();
  if (less == nullptr || less->b.type() != Halide::Int(32) || !reads_in(less->a).empty()) return {};
  const auto on_left = [&](const std::string& loop) { return ir::expr_uses_var(less->a, loop); };
  if (std::ranges::any_of(loops_in(without_stages(nest, less->b)), on_left)) return {};
  const Expr end = hide_value(nest, stage, less->b);
  return !end.defined() ? end : has_lanes(stage, less->a) ? likely(less->a < end) : less->a < end;
}

// A reduction over the parts of another has a bound. If its extent is cut to the most parts that
// any element has, Halide computes no others.
void LoopEnds::trim(Stage& stage, const Expr& hidden_test) {
  const auto* less = hidden_test.as<ir::LT>();
  const int loop = less != nullptr ? index_of(stage.reductions, as_loop(less->a)) : -1;
  if (loop < 0 || !stage.reductions[loop].bound.defined()) return;
  Search search{kLargestMark + std::to_string(searches_.size()), less->b, {}};
  for (const std::string& name : loops_in(search.end)) {
    if (index_of(stage.axes, name) < 0) return;
    search.loops.push_back(stage.axes[index_of(stage.axes, name)]);
  }
  Expr& extent = stage.reductions[loop].extent;
  extent = min(extent, ir::Call::make(Halide::Int(32), search.name, {}, ir::Call::PureExtern));
  searches_.push_back(std::move(search));
}

Stage LoopEnds::hide(const Nest& nest, Stage stage) {
  Index terms;
  for (const Expr& term : terms_of(stage.condition)) {
    const auto* less = term.as<ir::LT>();
    const bool loads = less != nullptr && !reads_in(less->b).empty();
    const Expr hidden = stage.reduces() && loads ? hide_test(nest, stage, term) : Expr();
    terms.push_back(hidden.defined() ? hidden : term);
    if (hidden.defined() && reads_only_indices(nest, hidden)) trim(stage, hidden);
  }
  // A block is computed whole if any of it is needed, and so is a loop that is split further.
  std::map<std::string, Expr> starts;
  for (const Axis& axis : stage.axes) {
    if (axis.whole) starts[axis.name] = 0;
  }
  const auto is_serial = [&](const std::string& loop) {
    const int depth = index_of(stage.levels, loop);
    return depth >= 0 && stage.levels[depth].kind == Level::Kind::serial;
  };
  for (const Expr& term : terms_of(std::exchange(stage.needed, {}))) {
    const auto* less = term.as<ir::LT>();
    const Expr first = ir::simplify(substitute_loops(starts, less->a));
    if (stage.storage.slides || nest.group(nest.stage(stage.name)).size() > 1 ||
        !std::ranges::all_of(loops_in(first), is_serial))
      continue;
    const Expr hidden = hide_test(nest, stage, ir::LT::make(first, less->b));
    if (hidden.defined()) terms.push_back(hidden);
  }
  stage.condition = {};
  for (const Expr& term : terms) stage.condition = conjunction(stage.condition, term);

  const auto hide_invariants = [&](const Expr& e) {
    return rewrite(e, [&](const Expr& node) {
      const ir::Call* call = as_invariant(node);
      if (call == nullptr) return node;
      const Expr value = call->args[0];
      const Expr hidden = reads_only_indices(nest, without_stages(nest, value), true)
                              ? hide_value(nest, stage, value)
                              : Expr();
      return hidden.defined() ? hidden : value;
    });
  };
  stage.rewrite_expressions(hide_invariants);
  stage.rewrite_prefetches(hide_invariants);
  return stage;
}

bool LoopEnds::is_end(const Expr& e) {
  const auto* call = e.as<ir::Call>();
  return call != nullptr && call->name.starts_with(kMark);
}

Expr LoopEnds::with_steady_loads(const Definition& definition, const Buffers& buffers,
                                 const Expr& e) {
  using Halide::cast;
  return rewrite(e, [&](const Expr& node) {
    const auto* call = node.as<ir::Call>();
    for (int t = 0; call != nullptr && t < std::ssize(definition.operands); ++t) {
      const Halide::Parameter& buffer = buffers.input(t);
      if (buffer.name() != call->name || definition.spec(t).type != runtime::kNone) continue;
      Expr offset = cast<int64_t>(call->args[0]), readable = ir::const_true();
      for (int d = 1; d < std::ssize(call->args); ++d)
        offset += cast<int64_t>(call->args[d]) * cast<int64_t>(buffers.stride(t, d - 1));
      for (const Expr& extent : definition.operands[t].extents)
        readable = readable && buffers.bind_symbols(extent) > 0;
      const Expr pointer = ir::Variable::make(Halide::Handle(), buffer.name(), buffer);
      return ir::Call::make(buffer.type(), kLoadMark + buffer.name(), {pointer, offset, readable},
                            ir::Call::PureExtern);
    }
    return node;
  });
}

bool LoopEnds::is_steady(const Stage& stage) {
  return stage.reduces() && !stage.at && !stage.with && !stage.storage.packed &&
         stage.type == Halide::Int(32);
}

std::set<std::string> LoopEnds::steady_stages_in(const Nest& nest, const Stage& hidden) {
  std::set<std::string> names;
  Index all = hidden.expressions();
  for (const Prefetch& prefetch : hidden.prefetches)
    std::ranges::copy(prefetch.read.index, std::back_inserter(all));
  for (const Expr& e : all) {
    for_each_node(e, [&](const Expr& node) {
      for (const Read& read : is_end(node) ? reads_in(node) : std::vector<Read>{}) {
        if (nest.definition->readable(read.name) < 0 && is_steady(nest.stage(read.name)))
          names.insert(read.name);
      }
    });
  }
  return names;
}

Expr LoopEnds::steady_load(const std::string& buffer, const Expr& offset) {
  return ir::Call::make(Halide::Int(32), kLoadMark + buffer, {0, offset, ir::const_true()},
                        ir::Call::PureExtern);
}

Expr LoopEnds::use_of(const Expr& element, const Expr& value) {
  return ir::Call::make(value.type(), kUseMark, {value, element}, ir::Call::PureExtern);
}

void LoopEnds::translate_searches(const Translate& translate) {
  for (Search& search : searches_) {
    search.end = translate(search.end);
    for (Axis& loop : search.loops)
      loop.min = translate(loop.min), loop.extent = translate(loop.extent);
  }
}

ir::Stmt LoopEnds::reveal(const ir::Stmt& s, const Translate& bind) const {
  if (ends_.empty()) return Reveal({}).mutate(s);
  Index ends;
  std::ranges::transform(ends_, std::back_inserter(ends), bind);
  Reveal reveal(ends);
  ir::Stmt result = reveal.mutate(Hoist().mutate(s));
  for (const auto& [name, end, loops] : searches_) {
    const std::string slot = name + ".slot";
    const Expr largest = ir::Load::make(Halide::Int(32), slot, 0, {}, {}, ir::const_true(), {});
    const auto set = [&](const Expr& value) {
      return ir::Store::make(slot, value, 0, {}, ir::const_true(), {});
    };
    ir::Stmt search = set(max(largest, reveal.mutate(end)));
    for (const Axis& loop : loops)
      search = ir::For::make(loop.name, loop.min, loop.extent, ir::ForType::Serial,
                             Halide::Partition::Never, Halide::DeviceAPI::None, search);
    result = ir::Block::make({set(1), ir::strip_asserts(ir::unpack_buffers(search)),
                              ir::LetStmt::make(name, largest, result), ir::Free::make(slot)});
    result = ir::Allocate::make(slot, Halide::Int(32), Halide::MemoryType::Stack, {1},
                                ir::const_true(), result);
  }
  return result;
}

}  // namespace halyard::internal
