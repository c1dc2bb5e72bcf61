#include "dsl/internal/frontend/gradient.h"

#include <ranges>

#include "dsl/internal/frontend/builder.h"
#include "dsl/internal/frontend/derivative.h"
#include "dsl/internal/frontend/regions.h"
#include "dsl/internal/frontend/scatter.h"

namespace halyard::internal {
namespace {

// Goes through the stages from the last. Each gathers its own gradient from its readers' terms, and
// then leaves a term for each of its reads.
class Backward {
 public:
  Backward(Builder& builder, const std::vector<std::string>& wanted)
      : builder_(builder), definition_(builder.definition), varying_(wanted.begin(), wanted.end()) {
    // The algorithm may be a backward pass itself.
    const auto is_taken = [&](const Stage& stage) { return stage.name.starts_with(prefix_); };
    for (int order = 2; std::ranges::any_of(definition_.stages, is_taken); ++order)
      prefix_ = fmt::format("grad{}", order);
    infer_regions(definition_);
    forward_ = definition_.stages;
    for (const Stage& stage : forward_) {
      const auto is_read = [&](const std::string& name) { return stage.consumes(name); };
      if (stage.tensor < 0 && std::ranges::any_of(varying_, is_read)) varying_.insert(stage.name);
    }
    take_outputs_as_inputs();
    for (const Stage& stage : std::views::reverse(forward_))
      within("in " + stage.name, [&] { propagate(stage); });
    for (const std::string& input : wanted) store_gradient(input);
  }

 private:
  void take_outputs_as_inputs() {
    for (int t = 0; t < builder_.signature.tensors.count; ++t) {
      runtime::TensorSpec& spec = builder_.signature.tensors[t];
      if (spec.role == runtime::Role::inout)
        fail("{} is updated in place", definition_.operands[t].name);
      if (spec.role != runtime::Role::output) continue;
      // Its shape may have a derived dimension.
      spec.late = 1;
      spec.role = runtime::Role::input;
      spec.like = runtime::kNone;
    }
    std::erase_if(definition_.stages, [](const Stage& stage) { return stage.tensor >= 0; });
    // A reducer's own expressions have marks. Any element may now be read.
    for (Stage& stage : definition_.stages) stage.reducer = {}, stage.term = {}, stage.needed = {};
  }

  std::string name_for(const std::string& name) const { return prefix_ + "." + name; }

  // Defines a stage, and returns its values at its axes.
  Index add(const std::string& name, Stage stage, const Index& values) {
    stage.name = name;
    stage.type = values[0].type();
    stage.writes.clear();
    for (const Expr& value : values) stage.writes.push_back({stage.axis_variables(), value});
    builder_.claim_stage_name(name);
    return definition_.stages.emplace_back(stage).state_at(stage.axis_variables());
  }

  static Stage stage_over(const std::vector<Axis>& axes, Stage::Kind kind = Stage::Kind::pure) {
    Stage stage;
    stage.kind = kind;
    stage.axes = axes;
    return stage;
  }

  Expr add_sum(const std::string& name, const std::vector<Axis>& axes, Scatter terms) {
    Stage sum = stage_over(axes, Stage::Kind::sum);
    for (Axis& loop : terms.loops) {
      const Expr from_zero = ir::simplify(loop_variable(loop.name) + loop.min);
      for (Expr* e : {&terms.value, &terms.condition})
        *e = e->defined() ? substitute_loops({{loop.name, from_zero}}, *e) : *e;
      sum.reductions.push_back({loop.name, loop.extent});
    }
    sum.condition = terms.condition;
    return add(name, sum, {terms.value})[0];
  }

  // Of an input or a stage.
  std::vector<Axis> axes_of(const std::string& name) const {
    const int t = index_of(definition_.operands, name);
    if (t < 0) return definition_.stages[index_of(definition_.stages, name)].axes;
    std::vector<Axis> axes;
    for (const Expr& extent : definition_.operands[t].extents)
      axes.push_back({fmt::format("i{}", axes.size()), extent});
    return axes;
  }

  // A condition does not excuse an access, so those that depend on one are clamped.
  Expr with_reads_inside(const Expr& e, const std::vector<Axis>& loops) const {
    return rewrite(e, [&](const Expr& node) {
      std::optional<Read> read = as_read(node);
      if (!read) return node;
      for (size_t i = 0; const Axis& axis : axes_of(read->name)) {
        Expr& index = read->index[i++];
        const int loop = index_of(loops, as_loop(index));
        if (loop < 0 || !same_value(loops[loop].min, axis.min) ||
            !same_value(loops[loop].extent, axis.extent))
          index = max(min(index, axis.min + axis.extent - 1), axis.min);
      }
      return make_read(node.type(), *read);
    });
  }

  // The gradient of one value of an input or a stage, at its axes; or undefined for 0.
  Expr gather(const std::string& name, int component) {
    const std::vector<Axis> axes = axes_of(name);
    std::vector<Scatter> merged;
    for (const Scatter& scatter : terms_[{name, component}]) {
      const Scatter term = as_gather(scatter, axes);
      const auto like = std::ranges::find_if(
          merged, [&](const Scatter& other) { return have_same_domain(term, other); });
      like != merged.end() ? void(like->value += term.value) : merged.push_back(term);
    }
    Expr total;
    for (Scatter& term : merged) {
      std::vector<Axis> loops = axes;
      loops.insert(loops.end(), term.loops.begin(), term.loops.end());
      if (term.condition.defined()) term.value = with_reads_inside(term.value, loops);
      // What holds for a whole sum is tested outside it, which leaves that its vectors.
      Expr outside;
      for (const Expr& test : terms_of(std::exchange(term.condition, {}))) {
        const auto varies = [&](const Axis& loop) { return ir::expr_uses_var(test, loop.name); };
        Expr& side = std::ranges::any_of(term.loops, varies) ? term.condition : outside;
        side = conjunction(side, with_reads_inside(test, loops));
      }
      const Expr value =
          term.loops.empty()
              ? term.value
              : add_sum(fmt::format("{}.sum{}", name_for(name), ++sums_), axes, term);
      total = plus(total, outside.defined() ? select(outside, value, 0) : value);
    }
    return total;
  }

  // Leaves a term for each read in `values`, whose own gradients are given. If the values are a
  // fold's steps, `state` is the state before them.
  void pass_back(const std::vector<Axis>& loops, const Index& values, const Index& gradients,
                 const Expr& condition, const Index& state = {}) {
    std::set<Expr, ir::IRGraphDeepCompare> seen;
    for (const Expr& value : values) {
      for_each_node(value, [&](const Expr& node) {
        const auto read = as_read(node);
        if (!read || !varying_.contains(read->name) || !seen.insert(node).second) return;
        Expr sum;
        for (size_t c = 0; c < values.size(); ++c)
          sum = plus(sum, times(gradients[c], derivative(values[c], node)));
        if (!sum.defined()) return;
        terms_[{read->name, read->component}].push_back(
            {loops, read->index, cast(node.type(), substitute_state(state, sum)), condition});
      });
    }
  }

  void propagate(const Stage& stage) {
    std::vector<Axis> loops = stage.axes;
    loops.insert(loops.end(), stage.reductions.begin(), stage.reductions.end());
    if (stage.tensor >= 0) {
      const Operand& output = definition_.operands[stage.tensor];
      for (const Write& write : is_integer(output.dtype) ? std::vector<Write>{} : stage.writes) {
        const Expr gradient = make_read(definition_.real, {output.name, write.index});
        pass_back(loops, {write.value}, {gradient}, stage.condition);
      }
      return;
    }

    Index gradients;
    for (int c = 0; std::cmp_less(c, stage.components()); ++c) {
      const Expr total = gather(stage.name, c);
      const std::string name = name_for(stage.name) + (c > 0 ? fmt::format(".value{}", c) : "");
      gradients.push_back(total.defined() ? add(name, stage_over(stage.axes), {total})[0] : total);
    }
    if (std::ranges::none_of(gradients, &Expr::defined)) return;
    switch (stage.kind) {
      case Stage::Kind::halide: fail("a stage in plain Halide has no derivative");
      case Stage::Kind::fold: return propagate_fold(stage, gradients);
      case Stage::Kind::maximum:
      case Stage::Kind::minimum: {
        // The terms that tie share the gradient, as in PyTorch's amax.
        const Expr wins = stage.value() == stage.state_at(stage.axis_variables())[0];
        const Expr ties = add_sum(name_for(stage.name) + ".ties", stage.axes,
                                  {stage.reductions, {}, cast(stage.type, wins), stage.condition});
        const Expr share =
            add(name_for(stage.name) + ".share", stage_over(stage.axes), {gradients[0] / ties})[0];
        gradients[0] = select(wins, share, 0);
        [[fallthrough]];
      }
      default: pass_back(loops, {stage.value()}, gradients, stage.condition);
    }
  }

  // One scan keeps the state after each step, and another carries its gradient from the last step
  // back to the first.
  void propagate_fold(const Stage& fold, const Index& gradients) {
    if (fold.reductions.size() > 1) fail("a fold over several loops has no derivative");
    Stage scan = stage_over(fold.axes, Stage::Kind::fold);
    scan.axes.insert(scan.axes.end(), fold.reductions.begin(), fold.reductions.end());
    scan.scanned = fold.is_scan() ? fold.scanned : fold.reductions[0].name;
    scan.initial = fold.initial;
    const Expr step = loop_variable(scan.scanned),
               last = scan.axes[index_of(scan.axes, scan.scanned)].extent - 1;
    const auto at = [&](const Expr& where, const Expr& e) {
      return e.defined() ? substitute_loops({{scan.scanned, where}}, e) : e;
    };

    Index state, steps, before;
    for (const Write& write : fold.writes) {
      state.push_back(state_variable(fold.type, std::ssize(state)));
      steps.push_back(fold.condition.defined() ? select(fold.condition, write.value, state.back())
                                               : write.value);
    }
    const std::string name = name_for(fold.name);
    for (const Expr& after :
         fold.is_scan() ? fold.state_at(fold.axis_variables()) : add(name + ".states", scan, steps))
      before.push_back(select(step > 0, at(max(step - 1, 0), after), fold.initial[before.size()]));

    Index carried;
    for (size_t c = 0; c < state.size(); ++c) {
      scan.initial[c] = ir::make_zero(fold.type);
      Expr later = scan.initial[c];
      for (size_t d = 0; d < state.size(); ++d) {
        const Expr slope = derivative(steps[d], state[c]);
        if (slope.defined())
          later += state[d] * at(min(step + 1, last), substitute_state(before, slope));
      }
      const Expr own = gradients[c].defined() ? gradients[c] : scan.initial[c];
      carried.push_back(
          at(last - step, select(step == last, own, fold.is_scan() ? own + later : later)));
    }
    Index backwards = add(name + ".carried", scan, carried);
    for (Expr& gradient : backwards) gradient = at(last - step, gradient);
    pass_back(scan.axes, steps, backwards, {}, before);
  }

  void store_gradient(const std::string& input) {
    const int t = definition_.readable(input);
    if (t < 0 || is_integer(definition_.operands[t].dtype)) fail("{} has no gradient", input);
    runtime::TensorSpec spec = definition_.spec(t);
    spec.role = runtime::Role::output;
    spec.broadcast = runtime::Broadcast::none;
    spec.axes = {};
    spec.late = 0;
    // An output takes its views from an input.
    if (spec.moved_axis != runtime::kNone || spec.split_axis != runtime::kNone)
      spec.like = static_cast<runtime::Id>(t);
    Stage store = stage_over(axes_of(input), Stage::Kind::store);
    store.name = prefix_ + "_" + input;
    store.type = definition_.real;
    store.tensor = builder_.add_tensor(
        store.name, std::string(definition_.interface.tensors[t].shape), spec, false);
    const Expr total = gather(input, 0);
    store.writes = {{store.axis_variables(), total.defined() ? total : ir::make_zero(store.type)}};
    definition_.stages.push_back(std::move(store));
  }

  Builder& builder_;
  Definition& definition_;
  std::vector<Stage> forward_;
  std::set<std::string> varying_;  // what depends on the inputs that are wanted
  std::map<std::pair<std::string, int>, std::vector<Scatter>> terms_;  // for each value of each
  std::string prefix_ = "grad";
  int sums_ = 0;
};

}  // namespace

std::function<void(Op&)> gradient_of(std::function<void(Op&)> algorithm,
                                     std::vector<std::string> wanted) {
  return [algorithm = std::move(algorithm), wanted = std::move(wanted)](Op& op) {
    Builder& builder = Builder::of(op);
    {
      const MarkDerivatives marking;
      algorithm(op);
      const Backward backward(builder, wanted);
    }
    for (Stage& stage : builder.definition.stages) {
      if (!MarkDerivatives::is_on) stage.rewrite_expressions(without_marks);
    }
    builder.schedule_paths = {};
    builder.definition.migration = nullptr;
    builder.definition.is_ever_in_place = false;
  };
}

}  // namespace halyard::internal
