#include "dsl/internal/cpu/funcs.h"

#include <bit>
#include <ranges>

#include "base/text.h"
#include "dsl/internal/codegen/ieee.h"
#include "dsl/internal/codegen/numerics.h"
#include "dsl/internal/cpu/marks.h"
#include "dsl/internal/ir/extents.h"

namespace halyard::internal {
namespace {

using Halide::cast;
using Halide::Func;
using Halide::VarOrRVar;

// Overlapping tails would compute an element twice, which is wrong in place and in a reduction.
constexpr auto kTail = Halide::TailStrategy::GuardWithIf;

// Func's own constructor adds a number to a name that this process has used before.
Func named_func(const std::string& name) { return Func(ir::Function(name)); }

Index reversed(const Index& index) { return {index.rbegin(), index.rend()}; }

std::vector<Halide::Var> pure_vars(const std::vector<Axis>& axes) {
  std::vector<Halide::Var> vars;
  for (const Axis& axis : std::views::reverse(axes)) vars.emplace_back(axis.name);
  return vars;
}

// A reduction over the lanes of a vector, which is done by halving and so has no update.
bool is_halved(const Stage& stage) {
  return stage.reduces() && stage.levels.back().reduces &&
         stage.levels.back().kind == Level::Kind::vectorized;
}

bool has_update(const Stage& stage) {
  return stage.kind == Stage::Kind::store ||
         (stage.reduces() ? !is_halved(stage) : stage.condition.defined());
}

// If a histogram's loop over bins is innermost, each term goes straight to its bin. This is such a
// stage without that loop.
std::optional<Stage> without_bins(Stage stage) {
  const std::optional<Expr> value = stage.binned_axis();
  if (!value || stage.levels.back().name != stage.axes.back().name ||
      stage.levels.back().kind != Level::Kind::serial)
    return {};
  const Axis& bins = stage.axes.back();
  // If Halide saw the value, it might drop the clamp and then find no bounds.
  const Expr last = bins.min + bins.extent - 1;
  const Expr place = Halide::reinterpret<uint32_t>(*value - bins.min),
             count = cast<uint32_t>(bins.extent);
  const Index terms = terms_of(std::exchange(stage.condition, {}));
  for (const Expr& term : terms) {
    const auto* equal = term.as<ir::EQ>();
    if (equal == nullptr || !equal->b.same_as(*value))
      stage.condition = conjunction(stage.condition, term);
  }
  stage.condition = conjunction(stage.condition, place < count);
  const Expr bin = clamp(mark_opaque(*value), bins.min, last);
  stage.rewrite_expressions([&](const Expr& e) { return substitute_loops({{bins.name, bin}}, e); });
  stage.levels.pop_back();
  return stage;
}

// Whether another piece of the same axis is vectorized or unrolled.
bool surrounds_copies(const Stage& stage, const Level& level) {
  return std::ranges::any_of(stage.levels, [&](const Level& other) {
    return other.kind >= Level::Kind::vectorized &&
           std::ranges::find_first_of(other.origins, level.origins) != other.origins.end();
  });
}

bool fuses_products(const Stage& stage) {
  return stage.kind == Stage::Kind::sum && as_multiply_add(stage.value()) != nullptr;
}

bool may_be_read(const Expr& e) {
  const auto* choice = e.as<ir::Select>();
  return choice != nullptr ? may_be_read(choice->true_value) || may_be_read(choice->false_value)
                           : as_read(e).has_value();
}

// The axis for the values of a state, which is the outermost in memory.
const Halide::Var kComponent("$component");

Expr bundle(const Index& all) { return all.size() == 1 ? all[0] : Halide::gather(all); }

// Makes plain Halide mean what the rest of an algorithm does.
class AdoptHalide : public ir::IRMutator {
 public:
  explicit AdoptHalide(const Buffers& buffers) : buffers_(buffers) {}

  using IRMutator::mutate;
  Expr mutate(const Expr& e) override {
    if (!e.defined()) return e;
    // Nothing here tells a value from an index but its type.
    return buffers_.bind_symbols(
        to_ieee(ir::substitute_in_all_lets(e), Backend::cpu, e.type() == Halide::Int(32)));
  }

 private:
  const Buffers& buffers_;
};

class Funcs {
 public:
  Funcs(const Nest& nest, const Buffers& buffers, const Halide::Target& target, LoopEnds& ends)
      : nest_(nest), definition_(*nest.definition), buffers_(buffers), target_(target) {
    std::vector<Stage> stages;
    for (const Stage& stage : nest.stages) define(stages.emplace_back(ends.hide(nest, stage)));
    ends.translate_searches([&](const Expr& e) { return translate(e); });
    for (const Stage& stage : stages) steady_.merge(LoopEnds::steady_stages_in(nest, stage));
    for (const Stage& stage : stages) schedule(stage);
    // A stage that only gives a loop its end is evaluated there, and its Func is never called.
    std::map<std::string, ir::Function> used;
    for (const Func& f : outputs) used.merge(ir::find_transitive_calls(f.function()));
    const auto is_used = [&](const std::string& name) {
      return used.contains(funcs_.at(name).name());
    };
    for (const Stage& stage : nest.stages) {
      if (stage.with && is_used(stage.name) && is_used(stage.with->stage))
        share_loops(stage, *stage.with);
    }
  }

  std::vector<Func> outputs;

 private:
  // Expressions.

  Expr translate(const Expr& e) const {
    return rewrite(buffers_.bind_symbols(e), [&](const Expr& node) {
      if (const auto rounding = as_rounding(node)) {
        return cast(node.type(), widen(rounding->dtype,
                                       narrow(rounding->dtype, rounding->value, target_), target_));
      }
      if (const ir::Call* call = as_multiply_add(node)) {
        const Index& a = call->args;
        return mark_opaque(
            make_multiply_add(without_opaque(a[0]), without_opaque(a[1]), without_opaque(a[2])));
      }
      // An infinity becomes NaN, by which define_repair() knows the element.
      if (const auto sum = as_fallback_sum(node))
        return sum->estimate + (sum->estimate - sum->estimate);
      if (LoopEnds::is_end(node))
        return LoopEnds::with_steady_loads(definition_, buffers_, with_steady_stages(node));
      const auto read = as_read(node);
      if (!read) return node;
      if (const int t = definition_.readable(read->name); t >= 0)
        return buffers_.load(t, read->index);
      const Stage& stage = nest_.stage(read->name);
      if (const auto dtype = stage.stored_type())
        return cast(node.type(), widen(*dtype, stored(*read), target_));
      return fuses_products(stage) ? mark_opaque(stored(*read)) : stored(*read);
    });
  }

  Expr with_steady_stages(const Expr& end) const {
    return rewrite(end, [&](const Expr& node) {
      const auto* call = node.as<ir::Call>();
      const auto stage =
          std::ranges::find(nest_.stages, call != nullptr ? call->name : "", func_name);
      if (stage == nest_.stages.end() || !LoopEnds::is_steady(*stage)) return node;
      Expr offset = cast<int64_t>(stage->components() > 1 ? call->args.back() : 0);
      for (size_t i = stage->axes.size(); const Axis& axis : stage->axes)
        offset = (offset * translate(axis.bound.defined() ? axis.bound : axis.extent)) +
                 (call->args[--i] - translate(axis.min));
      return LoopEnds::steady_load(call->name, offset);
    });
  }

  Expr stored(const Read& read) const {
    Index index = reversed(read.index);
    if (nest_.stage(read.name).components() > 1) index.emplace_back(read.component);
    return funcs_.at(read.name)(index);
  }

  Index translate(const Index& index) const {
    Index result;
    for (const Expr& e : index) result.push_back(translate(e));
    return result;
  }

  // The value as `dtype` stores it. What is in that type already is copied, bit for bit.
  Expr encode(DType dtype, const Expr& e) const {
    if (const auto rounding = as_rounding(e); rounding && rounding->dtype == dtype)
      return encode(dtype, rounding->value);
    if (const auto read = as_read(e)) {
      const int t = definition_.readable(read->name);
      if (t >= 0 && definition_.operands[t].dtype == dtype) {
        return buffers_.load_stored(t, translate(read->index));
      }
      if (t < 0 && nest_.stage(read->name).stored_type() == dtype) {
        return stored({read->name, translate(read->index)});
      }
    }
    if (const auto* zero = e.as<ir::FloatImm>();
        zero != nullptr && std::bit_cast<uint64_t>(zero->value) == 0)
      return ir::make_zero(storage_type(dtype));
    if (const auto* choice = e.as<ir::Select>(); choice != nullptr && may_be_read(e)) {
      return select(translate(choice->condition), encode(dtype, choice->true_value),
                    encode(dtype, choice->false_value));
    }
    return narrow(dtype, translate(e), target_);
  }

  // Halide works out whether it can skip a stage that only a select reads. It fails if that takes
  // the bounds of a fused loop.
  std::set<std::string> never_to_skip(const Stage& stage) const {
    std::set<std::string> names;
    const auto is_fused = [&](const Place& loop) { return nest_.level(loop).origins.size() > 1; };
    if (!stage.at || std::ranges::none_of(nest_.loops_around(stage), is_fused)) return names;
    for (const Write& write : stage.writes) {
      for_each_node(write.value, [&](const Expr& node) {
        const auto* choice = node.as<ir::Select>();
        if (choice == nullptr || loops_in(choice->condition).empty() ||
            !reads_in(choice->condition).empty())
          return;
        for (const Read& read : reads_in(node)) {
          if (definition_.readable(read.name) < 0 && !nest_.stage(read.name).at &&
              !nest_.stage(read.name).storage.packed)
            names.insert(read.name);
        }
      });
    }
    return names;
  }

  // With the marks for what it prefetches, and for the stages that Halide must compute although it
  // sees no certain use, such as those that only its loops' ends read.
  Expr with_marks(const Stage& stage, Expr value) const {
    std::set<std::string> used = never_to_skip(stage);
    used.merge(LoopEnds::steady_stages_in(nest_, stage));
    for (const std::string& name : used) {
      Index first;
      for (const Axis& axis : nest_.stage(name).axes) first.push_back(translate(axis.min));
      value = LoopEnds::use_of(stored({name, first}), value);
    }
    if (definition_.variant.strided) return value;
    for (const auto& [read, ahead] : stage.prefetches) {
      const int t = definition_.readable(read.name);
      const Index index = translate(read.index);
      const Expr marked = t >= 0
                              ? mark_prefetch(value, buffers_.input(t), buffers_.offset(t, index))
                              : mark_prefetch(value, stored({read.name, index}), ahead);
      // Of the unrolled copies that would fetch the same element, only the first does.
      Expr first = ir::const_true();
      for (const Level& level : stage.levels) {
        const auto uses = [&](const Expr& e) { return ir::expr_uses_var(e, level.name); };
        if (level.kind == Level::Kind::unrolled && index_of(stage.axes, level.name) >= 0 &&
            std::ranges::none_of(read.index, uses))
          first = first && loop_variable(level.name) == 0;
      }
      value = ir::is_const_one(first) ? marked : select(first, marked, value);
    }
    return value;
  }

  // Definitions.

  void define(const Stage& stage) {
    Func f = named_func(func_name(stage));
    const auto vars = pure_vars(stage.axes);
    if (stage.kind == Stage::Kind::store) {
      define_store(f, stage);
    } else if (stage.kind == Stage::Kind::halide) {
      f = define_halide(stage);
    } else if (is_halved(stage)) {
      define_halved(f, stage);
    } else if (const auto histogram = without_bins(stage)) {
      const Index bin = reversed(translate(histogram->writes[0].index));
      f(vars) = translate(stage.identity());
      define_update(f, *histogram, stage.reductions, bin,
                    with_marks(stage, stage.combine(f(bin), translate(histogram->value()))));
    } else if (stage.reduces()) {
      define_reduction(f, stage);
    } else {
      const auto dtype = stage.stored_type();
      const Expr value =
          with_marks(stage, dtype ? encode(*dtype, stage.value()) : translate(stage.value()));
      f(vars) = stage.condition.defined() ? Halide::undef(value.type()) : value;
      if (stage.condition.defined())
        define_update(f, stage, {}, reversed(stage.axis_variables()), value);
    }
    funcs_.emplace(stage.name, f);
  }

  void define_update(const Func& f, const Stage& stage, const std::vector<Axis>& loops, Index index,
                     const Expr& value, const Expr& only_if = {}) const {
    std::vector<ir::ReductionVariable> variables;
    for (const Axis& axis : std::views::reverse(loops))
      variables.push_back({axis.name, 0, translate(axis.extent)});
    if (loops.empty()) variables.push_back({"$once", 0, 1});
    ir::ReductionDomain domain(variables);
    std::map<std::string, Expr> bound;
    for (const auto& v : variables)
      bound[v.var] = ir::Variable::make(Halide::Int(32), v.var, domain);

    if (stage.condition.defined())
      domain.where(substitute_loops(bound, translate(stage.clamped_condition())));
    if (only_if.defined()) domain.where(substitute_loops(bound, only_if));
    for (Expr& e : index) e = substitute_loops(bound, e);
    f.function().define_update(index, {substitute_loops(bound, value)}, domain);
    // Halide cannot tell which of these loops may be reordered or run at once. Our checks have.
    for (ir::Dim& dim : f.function().update(0).schedule().dims()) {
      if (dim.is_rvar()) dim.dim_type = ir::DimType::PureRVar;
    }
  }

  // A state is not a Tuple, since Halide may overwrite one of those before it has read all of it.
  void define_reduction(Func& f, const Stage& stage) const {
    auto vars = pure_vars(stage.axes);
    Index index = reversed(stage.axis_variables()), initial, components, placeholders, state, next;
    for (int i = 0; i < static_cast<int>(stage.components()); ++i) {
      initial.push_back(translate(stage.identity(i)));
      components.emplace_back(i);
      placeholders.push_back(state_variable(stage.type, i));
    }
    const bool several = components.size() > 1;
    // A scan steps along one of its axes, and finds its state one element back.
    std::vector<Axis> loops = stage.reductions;
    Index previous = index;
    if (const int axis = index_of(stage.axes, stage.scanned); axis >= 0) {
      loops = {stage.axes[axis]};
      vars.rbegin()[axis] = Halide::Var(stage.scanned + "$");
      previous.rbegin()[axis] = max(loop_variable(stage.scanned) - 1, 0);
    }
    if (several) vars.push_back(kComponent);
    f(vars) = stage.is_scan() ? Halide::undef(stage.type)
              : several       ? Halide::mux(kComponent, initial)
                              : initial[0];
    for (const Expr& component : components) {
      Index at = previous;
      if (several) at.push_back(component);
      state.push_back(stage.is_scan() ? select(likely(loop_variable(stage.scanned) > 0), f(at),
                                               initial[state.size()])
                                      : f(at));
    }
    if (several) index.push_back(bundle(components));
    for (const Write& write : stage.writes) {
      const Expr value = substitute_state(state, translate(stage.step(placeholders, write.value)));
      next.push_back(fuses_products(stage) ? without_opaque(value) : value);
    }
    next[0] = with_marks(stage, next[0]);
    define_update(f, stage, loops, index, bundle(next));
  }

  // An update of an undefined Func, which may have any indices and leaves other elements alone.
  void define_store(Func& f, const Stage& stage) {
    const int t = stage.tensor;
    const DType dtype = definition_.operands[t].dtype;
    f(std::vector<Halide::Var>(buffers_.input(t).dimensions())) =
        Halide::undef(storage_type(dtype));

    Index values;
    std::vector<Index> coordinates(f.dimensions());
    for (const Write& write : stage.writes) {
      values.push_back(encode(dtype, write.value));
      const Index at = buffers_.coordinates(t, translate(write.index));
      for (size_t d = 0; d < at.size(); ++d) coordinates[d].push_back(at[d]);
    }
    values[0] = with_marks(stage, values[0]);
    Index index;
    std::ranges::transform(coordinates, std::back_inserter(index), bundle);
    define_update(f, stage, stage.axes, index, bundle(values));
    if (has_fallback_sum(stage.writes[0].value)) define_repair(f, stage, index);
    buffers_.constrain(f.output_buffer().parameter(), t);
    outputs.push_back(f);
  }

  // A second update, with no schedule, of the elements that the first has left NaN.
  void define_repair(Func& f, const Stage& stage, const Index& index) const {
    const DType dtype = definition_.operands[stage.tensor].dtype;
    const Expr value = rewrite(stage.value(), [&](const Expr& node) {
      const auto sum = as_fallback_sum(node);
      return sum ? define_sum(*sum, stage) : node;
    });
    define_update(f, stage, stage.axes, index, encode(dtype, value),
                  is_nan(widen(dtype, f(index), target_)));
    f.update(1).unscheduled();
  }

  Expr define_sum(const FallbackSum& sum, const Stage& stage) const {
    Halide::Region region;
    for (const Expr& extent : std::views::reverse(sum.extents))
      region.emplace_back(0, translate(extent));
    const Halide::RDom domain(region, "term");
    Index loops;
    for (int d = domain.dimensions(); d-- > 0;) loops.emplace_back(domain[d]);
    const auto vars = pure_vars(stage.axes);
    Func f = named_func(kFallbackPrefix + stage.name);
    f(vars) = ir::make_zero(sum.estimate.type());
    // A stage that is computed inside a loop is gone once that loop has ended.
    f(vars) += translate(without_stages(nest_, sum.term(loops), true));
    return f(vars);
  }

  void define_halved(Func& f, const Stage& stage) {
    const Level& level = stage.levels.back();
    const Halide::Var lane(level.name);
    auto vars = pure_vars(stage.axes);
    vars.insert(vars.begin(), lane);
    const auto [lanes, merge] = stage.as_merge(level.name);
    Index state = translate(lanes);
    const auto merged = [&, merge = translate(merge)](const Expr& first, const Expr& second) {
      Index both, result;
      for (const Expr& position : {first, second}) {
        for (const Expr& e : state) both.push_back(substitute_loops({{level.name, position}}, e));
      }
      for (const Expr& e : merge) result.push_back(substitute_state(both, e));
      return result;
    };
    for (int half = as_constant(level.extent).value_or(2) / 2; half > 1; half /= 2) {
      Func halved = named_func(fmt::format("{}_by_{}", f.name(), half));
      halved(vars) = Halide::Tuple(merged(lane, lane + half));
      const size_t loops = stage.levels.size() - 1;
      halved.compute_at(
          f, loops > 0 ? Halide::Var(stage.levels[loops - 1].name) : Halide::Var::outermost());
      if (!definition_.variant.strided) halved.vectorize(lane);
      for (size_t c = 0; c < state.size(); ++c)
        state[c] = state.size() > 1 ? Expr(halved(vars)[static_cast<int>(c)]) : Expr(halved(vars));
    }
    Index result = merged(0, 1);
    result[0] = with_marks(stage, result[0]);
    vars = pure_vars(stage.axes);
    if (result.size() > 1) vars.push_back(kComponent);
    f(vars) = result.size() > 1 ? Halide::mux(kComponent, result) : result[0];
  }

  Func define_halide(const Stage& stage) const {
    std::vector<Func> inputs;
    for (const std::string& name : stage.inputs) {
      const int t = definition_.readable(name);
      const size_t rank =
          t >= 0 ? definition_.operands[t].extents.size() : nest_.stage(name).axes.size();
      const std::vector<Halide::Var> vars(rank);
      Index index;
      for (size_t i = 0; i < rank; ++i) {
        const Expr extent =
            t >= 0 ? definition_.operands[t].extents[i] : nest_.stage(name).axes[i].extent;
        index.push_back(clamp(likely(vars[rank - 1 - i]), 0, max(extent - 1, 0)));
      }
      inputs.emplace_back()(vars) = translate(
          make_read(t >= 0 ? definition_.value_type(t) : nest_.stage(name).type, {name, index}));
    }
    Func f = stage.define(inputs);
    if (!f.defined() || f.outputs() != 1 || f.type() != stage.type ||
        f.dimensions() != std::ssize(stage.axes)) {
      fail("{} must be one value of the type of its inputs, in {} dimensions", stage.name,
           stage.axes.size());
    }
    AdoptHalide adopt(buffers_);
    for (auto& entry : ir::find_transitive_calls(f.function())) entry.second.mutate(&adopt);
    return f.compute_root();
  }

  // Schedules.

  static VarOrRVar variable(const Stage& stage, const std::string& name, bool reduces) {
    return {name, reduces || stage.kind == Stage::Kind::store};
  }

  Halide::Stage main_definition(const Stage& stage) const {
    Func f = funcs_.at(stage.name);
    return has_update(stage) ? f.update() : Halide::Stage(f);
  }

  Halide::LoopLevel loop_level(const Place& place) const {
    const Place loop = nest_.canonical(place);
    const Stage& stage = nest_.stage(loop.stage);
    return {funcs_.at(stage.name), variable(stage, loop.loop, nest_.level(loop).reduces)};
  }

  // A reduction's initial value has the same loops as its update, less those that reduce.
  void arrange(Halide::Stage definition, const Stage& stage, bool with_reductions) const {
    for (const Transform& t : stage.transforms) {
      if (t.reduces && !with_reductions) continue;
      const auto v = [&](const std::string& name) { return variable(stage, name, t.reduces); };
      if (t.is_split) {
        definition.split(v(t.whole), v(t.outer), v(t.inner), translate(t.factor), kTail);
      } else {
        definition.fuse(v(t.inner), v(t.outer), v(t.whole));
      }
    }
    std::vector<VarOrRVar> order;
    if (stage.components() > 1 && !with_reductions) order.emplace_back(kComponent);
    for (const Level& level : std::views::reverse(stage.levels)) {
      if (!level.reduces || with_reductions)
        order.push_back(variable(stage, level.name, level.reduces));
    }
    if (order.size() > 1) definition.reorder(order);

    for (const Level& level : stage.levels) {
      if (level.reduces && !with_reductions) continue;
      const VarOrRVar v = variable(stage, level.name, level.reduces);
      const Level::Kind kind = nest_.level(nest_.canonical({stage.name, level.name})).kind;
      if (kind == Level::Kind::parallel) definition.parallel(v);
      // Halide gives a loop's last iteration its own copy of the body, in which no loop gets one.
      // So keep that for the loops around vectors, where it takes a test out of the body.
      if (!surrounds_copies(stage, level)) definition.partition(v, Halide::Partition::Never);
      // Vectors gain nothing where each element is a load of its own.
      if (kind < Level::Kind::vectorized || definition_.variant.strided) continue;
      // Halide may have narrowed the loop to a region whose size it does not know to be constant.
      if (!v.is_rvar && std::ranges::count(stage.transforms, level.name, &Transform::inner) == 0) {
        definition.split(v, Halide::Var(level.name + "$once"), v, level.extent, kTail);
      }
      kind == Level::Kind::vectorized ? definition.vectorize(v) : definition.unroll(v);
    }
  }

  void schedule(const Stage& stage) const {
    if (stage.kind == Stage::Kind::halide) return;
    Func f = funcs_.at(stage.name);
    if (has_update(stage)) arrange(f.update(), without_bins(stage).value_or(stage), true);
    if (stage.kind == Stage::Kind::store) return;
    arrange(f, stage, false);
    for (const Axis& axis : stage.axes) {
      if (axis.bound.defined()) f.bound_storage(Halide::Var(axis.name), translate(axis.bound));
      if (axis.whole || stage.storage.packed || steady_.contains(stage.name))
        f.bound(Halide::Var(axis.name), translate(axis.min), translate(axis.extent));
    }
    // Halide would give each tile of rows a pitch of its own, in case it were cut short.
    if (nest_.column_major && stage.at && !stage.axes.empty()) {
      const std::string& rows = stage.axes.back().name;
      if (const auto count = as_constant(Extents(nest_).of_loops(stage).at(rows)))
        f.bound_storage(Halide::Var(rows), *count);
    }
    if (stage.components() > 1)
      f.bound(kComponent, 0, static_cast<int>(stage.components())).unroll(kComponent);
    f.compute_at(stage.at ? loop_level(*stage.at) : Halide::LoopLevel::root());
    if (stage.storage.slides && stage.at) {
      const std::vector<Place> loops = nest_.loops_around(stage);
      const auto here = std::ranges::find(loops, *stage.at);
      f.store_at(here == loops.begin() ? Halide::LoopLevel::root() : loop_level(*(here - 1)));
    }
  }

  void share_loops(const Stage& stage, const Place& with) const {
    const Stage& leader = nest_.stage(with.stage);
    main_definition(stage).compute_with(main_definition(leader), loop_level(with).lock().var());
    // Halide also wants the shared loops to be of one sort, though it treats the sorts alike.
    const auto dims = [&](const Stage& of) -> std::vector<ir::Dim>& {
      ir::Function f = funcs_.at(of.name).function();
      return (has_update(of) ? f.update(0) : f.definition()).schedule().dims();
    };
    auto own = dims(stage).rbegin(), theirs = dims(leader).rbegin();
    for (int d = 0; d <= nest_.depth(with); ++d) (++own)->dim_type = (++theirs)->dim_type;
  }

  const Nest& nest_;
  const Definition& definition_;
  const Buffers& buffers_;
  Halide::Target target_;
  std::map<std::string, Func> funcs_;
  std::set<std::string> steady_;
};

}  // namespace

std::string func_name(const Stage& stage) {
  std::string name = (stage.kind == Stage::Kind::store ? "out_" : "stage_") + stage.name;
  std::ranges::replace(name, '.', '_');
  return name;
}

std::vector<Func> make_funcs(const Nest& nest, const Buffers& buffers, const Halide::Target& target,
                             LoopEnds& ends) {
  return Funcs(nest, buffers, target, ends).outputs;
}

}  // namespace halyard::internal
