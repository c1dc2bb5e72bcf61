// The half of Builder that turns assignments into stages.
#include "base/numbers.h"
#include "dsl/internal/frontend/builder.h"

namespace halyard::internal {
namespace {

// y(i, scatter(a, b)) = gather(u, v) is two writes.
std::vector<Write> separate_writes(const Index& index, const Expr& value) {
  size_t count = 1;
  const auto component = [&](const Expr& e, size_t i) {
    return rewrite(e, [&](const Expr& node) {
      const ir::Call* call = ir::Call::as_intrinsic(node, {ir::Call::scatter_gather});
      if (call == nullptr) return node;
      if (count != 1 && count != call->args.size()) fail("scatter and gather differ in length");
      count = call->args.size();
      return call->args[i];
    });
  };
  std::vector<Write> writes;
  for (size_t i = 0; i < count; ++i) {
    Write& write = writes.emplace_back();
    for (const Expr& e : index) write.index.push_back(component(e, i));
    write.value = component(value, i);
  }
  return writes;
}

// Like a cast, a store saturates.
Expr as_stored_integer(DType dtype, const Expr& value) {
  if (value.type().is_bool()) return Halide::cast<int>(value);
  if (dtype == boolean) return Halide::cast<int>(value != 0);
  Expr whole =
      value.type().is_float() ? Halide::cast<int>(value) : Halide::saturating_cast<int>(value);
  if (dtype == i32) return whole;
  const int count = 1 << (8 * bytes_of(dtype)), lowest = is_unsigned(dtype) ? 0 : -count / 2;
  return clamp(whole, lowest, lowest + count - 1);
}

// The condition under which a size divides by 0, as far as its selects let it.
Expr divides_by_zero(const Expr& size) {
  struct Visitor : ir::IRVisitor {
    using IRVisitor::visit;
    void note(const Expr& divisor) {
      if (divisor.type().is_int()) found = found || (reached && divisor == 0);
    }
    void visit(const ir::Div* op) override { note(op->b), IRVisitor::visit(op); }
    void visit(const ir::Mod* op) override { note(op->b), IRVisitor::visit(op); }
    void visit(const ir::Select* op) override {
      for (const bool side : {false, true}) {
        const ir::ScopedValue inside(reached, reached && (side ? op->condition : !op->condition));
        (side ? op->true_value : op->false_value).accept(this);
      }
    }
    Expr found = ir::const_false(), reached = ir::const_true();
  } visitor;
  if (size.defined()) size.accept(&visitor);
  return ir::simplify(visitor.found);
}

}  // namespace

Expr Builder::add_loop(const std::string& name, const Expr& extent, bool reduces) {
  check_name("loop", name);
  if (extent.defined() && (extent.type() != Halide::Int(32) || !loops_in(extent).empty() ||
                           !reads_in(extent).empty())) {
    fail(
        "the extent of {} must be an integer expression in dimensions and parameters; use "
        "where() to end a loop sooner",
        name);
  }
  if (const Expr fault = divides_by_zero(extent); !ir::is_const_zero(fault)) {
    definition.preconditions.push_back(
        {!fault, fmt::format("the extent of {}, {}, divides by 0", name, to_text(extent))});
  }
  const std::string variable = fmt::format("{}#{}", name, loops_.size());
  // Dimensions are never negative, but what is computed from them may be.
  ir::Scope<ir::Interval> dimensions;
  for (const std::string& symbol : symbols_in(extent)) {
    if (index_of(definition.interface.params, symbol) >= 0) continue;
    dimensions.push(make_symbol(symbol).as<ir::Variable>()->name,
                    {0, static_cast<int>(runtime::kMaxExtent)});
  }
  const bool plain = !extent.defined() || ir::can_prove(extent >= 0, dimensions);
  loops_[variable] = {name, plain ? extent : ir::simplify(max(extent, 0)), reduces};
  return loop_variable(variable);
}

void Builder::claim_stage_name(const std::string& name) {
  if (!stage_names_.insert(name).second) {
    fail("{} is declared twice; to use a function twice, pass it op.scope(...)", quote(name));
  }
}

Expr Builder::read(const std::string& name, const Index& index, int component) const {
  for (const Expr& e : index) {
    if (!e.defined() || e.type() != Halide::Int(32)) fail("an index of {} is not an int32", name);
  }
  const int t = index_of(definition.operands, name);
  const int s = index_of(definition.stages, name);
  const size_t rank = t >= 0   ? definition.operands[t].extents.size()
                      : s >= 0 ? definition.stages[s].axes.size()
                               : index.size();
  if (index.size() != rank) fail("{} takes {} indices, and was given {}", name, rank, index.size());
  if (t < 0 && s < 0) return make_read(definition.real, {name, index});
  if (t < 0) {
    const Stage& stage = definition.stages[s];
    const Expr stored = make_read(stage.type, {name, index, component});
    return stage.reducer ? from_bits(stage.reducer->types[component], stored) : stored;
  }

  const Operand& operand = definition.operands[t];
  Expr value = make_read(definition.value_type(t), {name, index});
  if (operand.dtype == boolean) return value != 0;
  if (!operand.high.defined()) return value;
  // The runtime has checked the range. This tells Halide, and us, how far a read can go.
  return max(min(Halide::saturating_cast<int>(value), operand.high), operand.low);
}

// Sorts the loops of a new stage into its axes and its reductions, and gives them their own names.
void Builder::collect_loops(Stage& stage) const {
  std::map<std::string, Expr> renamed;
  const auto add = [&](const std::string& variable, bool in_index) {
    const auto it = loops_.find(variable);
    if (it == loops_.end()) fail("{} is not one of this operator's loops", quote(variable));
    const DeclaredLoop& loop = it->second;
    if (!renamed.emplace(variable, loop_variable(loop.name)).second) return;
    if (index_of(stage.axes, loop.name) >= 0 || index_of(stage.reductions, loop.name) >= 0) {
      fail("two of its loops are named {}", loop.name);
    }
    if (!in_index && !loop.reduces)
      fail("the loop {} is on the right but not on the left", loop.name);
    if (!in_index && !stage.reduces())
      fail("{} is a reduction loop: use += rather than =", loop.name);
    (in_index ? stage.axes : stage.reductions).push_back({loop.name, loop.extent});
  };
  for (const Expr& e : stage.writes[0].index) {
    if (stage.kind != Stage::Kind::store && (as_loop(e).empty() || renamed.contains(as_loop(e)))) {
      fail("the left side of an intermediate stage takes only loops, each once");
    }
    for (const std::string& variable : loops_in(e)) add(variable, true);
  }
  for (const Expr& e : stage.expressions()) {
    for (const std::string& variable : loops_in(e)) add(variable, false);
  }
  stage.rewrite_expressions([&](const Expr& e) { return substitute_loops(renamed, e); });
  if (!stage.is_scan()) return;
  stage.scanned = renamed.contains(stage.scanned) ? as_loop(renamed[stage.scanned]) : "";
  if (index_of(stage.axes, stage.scanned) < 0 || !stage.reductions.empty())
    fail("a scan steps along one of the loops on the left, and has no other reduction loop");
  if (stage.condition.defined() || stage.needed.defined())
    fail("a scan takes every term: use select()");
}

// A loop with no extent of its own takes that of the first axis that it indexes by itself.
void Builder::infer_extents(Stage& stage) const {
  std::vector<Read> accesses = stage.reads();
  if (stage.tensor >= 0)
    accesses.insert(accesses.begin(),
                    {definition.operands[stage.tensor].name, stage.writes[0].index});
  for (const Read& access : accesses) {
    const int t = index_of(definition.operands, access.name);
    for (size_t i = 0; i < access.index.size(); ++i) {
      const int a = index_of(stage.axes, as_loop(access.index[i]));
      if (a < 0 || stage.axes[a].extent.defined()) continue;
      stage.axes[a].extent =
          t >= 0 ? definition.operands[t].extents[i]
                 : definition.stages[index_of(definition.stages, access.name)].axes[i].extent;
    }
  }
  for (const Axis& axis : stage.axes) {
    if (stage.tensor >= 0 && !axis.extent.defined()) {
      fail("the loop {0} indexes no axis by itself: give its extent, as op.loop(\"{0}\", ...)",
           axis.name);
    }
  }
}

void Builder::check_reads(const Stage& stage) const {
  std::vector<std::string> names = names_of(stage.reads());
  names.insert(names.end(), stage.inputs.begin(), stage.inputs.end());
  for (const std::string& name : names) {
    if (definition.readable(name) >= 0) continue;
    if (index_of(definition.operands, name) >= 0) {
      fail("the output {} cannot be read: compute its value in a stage, and read that", name);
    }
    if (index_of(definition.stages, name) < 0) fail("{} is read before it is defined", name);
  }
}

void Builder::add_stage(Stage stage, const std::string& target, const Index& index,
                        const Expr& value) {
  const std::string name = stage.name;
  within("in " + name, [&] {
    if (index_of(definition.stages, name) >= 0) fail("the stage is defined twice");
    if (stage.kind == Stage::Kind::halide) {
      check_reads(stage);
      definition.stages.push_back(std::move(stage));
      return;
    }
    if (!value.defined()) fail("the value is undefined");
    check_complexity(value);
    stage.tensor = index_of(definition.operands, target);
    stage.type = value.type();
    if (stage.tensor >= 0) {
      if (definition.spec(stage.tensor).role == runtime::Role::input)
        fail("an input cannot be assigned to");
      if (stage.reduces()) fail("an output is stored once: reduce in a stage, and assign that");
      stage.kind = Stage::Kind::store;
      if (stage.needed.defined()) fail("until() is for intermediate stages: use where()");
    } else if (stage.condition.defined() && !stage.reduces()) {
      fail("where() is for stores and reductions: use select()");
    }
    if (stage.condition.defined() && !stage.condition.type().is_bool())
      fail("where() takes a condition");

    stage.writes = separate_writes(index, value);
    if (const DType dtype = stage.tensor >= 0 ? definition.operands[stage.tensor].dtype : f32;
        is_integer(dtype) && dtype != i64) {
      stage.type = Halide::Int(32);
      for (Write& write : stage.writes) write.value = as_stored_integer(dtype, write.value);
    }
    if (stage.tensor < 0 && stage.writes.size() != std::max<size_t>(stage.initial.size(), 1))
      fail("only a store can scatter");
    for (const Expr& e : stage.initial) {
      if (!loops_in(e).empty() || !reads_in(e).empty())
        fail("the initial state must not depend on loops or tensors");
    }
    stage.rewrite_expressions([](const Expr& e) { return ir::substitute_in_all_lets(e); });
    collect_loops(stage);
    if (stage.reduces() && stage.reductions.empty() && !stage.is_scan())
      fail("there is no loop from op.reduce() to reduce over");
    check_reads(stage);
    infer_extents(stage);
    definition.stages.push_back(std::move(stage));
  });
}

}  // namespace halyard::internal
