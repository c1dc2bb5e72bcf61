#include "dsl/internal/gpu/layout.h"

#include <ranges>
#include <utility>

#include "base/text.h"
#include "dsl/internal/codegen/numerics.h"
#include "dsl/internal/gpu/primitives.h"
#include "dsl/internal/ir/factors.h"
#include "runtime/kernel.h"

namespace halyard::internal::gpu {
namespace {

using Halide::cast;

Expr product(const Index& factors) {
  Expr result = 1;
  for (const Expr& factor : factors) result *= factor;
  return result;
}

template <class T>
T aligned(const T& bytes) {
  return (bytes + (runtime::kGpuAlignment - 1)) / runtime::kGpuAlignment * runtime::kGpuAlignment;
}

const Stage& leader_of(const Nest& nest, const Stage& stage) {
  return stage.at ? leader_of(nest, nest.stage(stage.at->stage)) : *nest.group(stage)[0];
}

// Such as the maximum and the mass of an online softmax.
std::vector<bool> find_same_in_row(const Stage& stage, const StageLayout& own) {
  std::vector<bool> same(stage.writes.size());
  if (!stage.fragments || stage.kind != Stage::Kind::fold) return same;
  const std::string& cols = stage.fragments->cols;
  if (stage.condition.defined() && ir::expr_uses_var(stage.condition, cols)) return same;
  for (size_t depth = own.first_reduction(); depth <= own.last_reduction(); ++depth) {
    if (stage.levels[depth].origins.contains(cols)) return same;
  }
  same.flip();
  for (size_t round = 0; round < same.size(); ++round) {
    Index state;
    for (const bool is_same : same)
      state.push_back(cast(stage.type, is_same ? thread_index() : loop_variable(cols)));
    for (size_t c = 0; c < same.size(); ++c)
      same[c] = same[c] && !ir::expr_uses_var(substitute_state(state, stage.writes[c].value), cols);
  }
  return same;
}

}  // namespace

size_t StageLayout::last_reduction() const {
  const auto it = std::ranges::find_if(std::views::reverse(loops), &LoopLayout::reduces);
  return std::max<ptrdiff_t>(loops.rend() - it - 1, 0);
}

size_t StageLayout::first_reduction() const {
  const auto starts = [](const LoopLayout& l) {
    return l.reduces || l.kind == Level::Kind::vectorized;
  };
  return std::ranges::find_if(loops, starts) - loops.begin();
}

const LoopLayout* StageLayout::reduced_across() const {
  const auto it =
      std::ranges::find_if(loops, [](const auto& l) { return l.reduces && l.is_threads(); });
  return it != loops.end() ? &*it : nullptr;
}

std::optional<DType> Layout::narrow_type(const Stage& stage) {
  const std::optional<DType> type = stage.stored_type();
  return type && bytes_of(*type) <= 2 && home_of(stage) >= Home::shared ? type : std::nullopt;
}

Halide::Type Layout::storage_type(const Stage& stage) {
  if (const auto type = narrow_type(stage)) return internal::storage_type(*type);
  return stage.type.is_bool() ? Halide::UInt(8) : stage.type;
}

Layout::Layout(const Nest& nest)
    : nest(nest),
      scratch_bytes(cast<int64_t>(0)),
      packed_bytes(cast<int64_t>(runtime::kGpuTagBytes)) {
  // A region follows from the consumers' loops, so those go first.
  for (const Stage& stage : nest.stages) {
    if (stage.at) continue;
    find_region(stage);
    place_loops(stage);
  }
  for (const Stage& stage : nest.stages) {
    if (!stage.at && !stage.with) share_loops(stage);
  }
  for (const Stage& stage : std::views::reverse(nest.stages)) {
    if (!stage.at) find_values(stage);
  }
  for (const Stage& stage : std::views::reverse(nest.stages)) {
    if (!stage.at) continue;
    find_region(stage);
    place_loops(stage);
    find_values(stage);
    inherit_guards(stage);
  }

  for (const Stage& stage : nest.stages) keep_needed_guards(stage), find_conditions(stage);

  // A launch goes after those whose stages it reads.
  std::set<const Stage*> launched;
  const std::function<void(const Stage&)> visit = [&](const Stage& leader) {
    if (!launched.insert(&leader).second) return;
    for (const Stage& stage : nest.stages) {
      for (const Stage* consumer : nest.consumers(stage)) {
        if (&leader_of(nest, *consumer) == &leader) visit(leader_of(nest, stage));
      }
    }
    add_launch(leader);
  };
  for (const Stage& stage : nest.stages) visit(leader_of(nest, stage));
}

ir::Scope<ir::Interval> Layout::varying_loops(const Stage& stage, const Stage& consumer) const {
  ir::Scope<ir::Interval> varying;
  for (const Place& place : nest.loops_around(consumer)) {
    const LoopLayout& loop = stages_.at(place.stage).loops[nest.depth(place)];
    if (varies_for(nest, stage, place)) varying.push(loop.variable, {0, loop.extent - 1});
  }
  return varying;
}

// What one iteration of the loop that the stage is computed at reads of an axis. Guards are left
// out, so that it is the same size in every iteration.
ir::Interval Layout::bounds_read(const Stage& stage, size_t axis) const {
  ir::Interval all = ir::Interval::nothing();
  for (const Stage* consumer : nest.consumers(stage)) {
    const StageLayout& reader = of(*consumer);
    ir::Scope<ir::Interval> varying = varying_loops(stage, *consumer);
    std::set<std::string> partial;  // the consumer's axes, of which an iteration has only a part
    for (size_t depth = 0; depth < reader.loops.size(); ++depth) {
      const std::set<std::string>& origins = consumer->levels[depth].origins;
      if (!varying.contains(reader.loops[depth].variable))
        partial.insert(origins.begin(), origins.end());
    }
    // However a whole axis is split or fused, it covers the consumer's region.
    Bindings values = reader.values;
    for (size_t i = 0; i < consumer->axes.size(); ++i) {
      const std::string& name = consumer->axes[i].name;
      if (partial.contains(name)) continue;
      varying.push(name, {0, reader.extent[i] - 1});
      values[name] = reader.min[i] + loop_variable(name);
    }
    for (const Read& read : consumer->reads()) {
      if (read.name != stage.name) continue;
      if (!reads_in(read.index[axis]).empty()) return ir::Interval::everything();
      const Expr index = substitute_loops(values, without_hints(read.index[axis]));
      all.include(ir::bounds_of_expr_in_scope(index, varying));
    }
  }
  if (!all.is_bounded()) return ir::Interval::everything();
  return {simplified(all.min), simplified(all.max)};
}

void Layout::find_region(const Stage& stage) {
  StageLayout& layout = stages_[stage.name];
  layout.home = home_of(stage);
  layout.is_operand = layout.home == Home::shared && stage.kind == Stage::Kind::pure &&
                      std::ranges::all_of(nest.consumers(stage),
                                          [](const Stage* s) { return s->tensorized.has_value(); });
  // These are whole tiles, even of an axis that is shorter.
  const bool padded = layout.is_operand || stage.fragments;
  Index bounds;
  for (size_t i = 0; i < stage.axes.size(); ++i) {
    const Axis& axis = stage.axes[i];
    layout.min.push_back(axis.min);
    layout.extent.push_back(axis.extent);
    bounds.push_back(max(axis.bound.defined() ? axis.bound : axis.extent, 0));
    const ir::Interval read =
        stage.at && axis.name != stage.scanned ? bounds_read(stage, i) : ir::Interval::everything();
    const bool others_cover = std::exchange(layout.covers_reads, false);
    if (!read.is_bounded()) continue;
    layout.covers_reads =
        others_cover && ir::can_prove(read.min >= axis.min && read.max < axis.min + axis.extent);
    Expr extent = difference(read.max + 1, read.min);
    if (!is_uniform(extent)) extent = ir::find_constant_bound(extent, ir::Direction::Upper);
    const int64_t most = extent.defined() ? constant_bound(extent).value_or(INT64_MAX) : INT64_MAX;
    const int64_t whole = padded ? INT64_MAX : constant_bound(axis.extent).value_or(INT64_MAX);
    if (most > 1 && most >= whole) continue;
    layout.covers_reads = others_cover;
    layout.min.back() = read.min;
    layout.extent.back() = extent;
  }

  if (layout.home == Home::scratch) {
    // In floating point, which cannot overflow.
    Expr bytes = Expr(static_cast<double>(storage_type(stage).bytes() * stage.components()));
    for (const Expr& bound : bounds) bytes *= cast<double>(bound);
    layout.is_packed = stage.storage.packed && nest.definition->variant.is_packed();
    Expr& total = layout.is_packed ? packed_bytes : scratch_bytes;
    layout.offset = total;
    total += aligned(cast<int64_t>(min(bytes, Expr(0x1p48))));
  }
  // A swizzle moves elements about a whole row, even if the axis turns out shorter.
  if (stage.storage.swizzle != 0 && !stage.axes.empty() && !as_constant(layout.extent.back())) {
    if (const auto most = constant_bound(layout.extent.back()); most && *most <= 1 << 16) {
      layout.extent.back() = static_cast<int>(std::bit_ceil<uint64_t>(*most));
      layout.covers_reads = false;
    }
  }
  if (stage.at) find_size(stage);
}

void Layout::find_size(const Stage& stage) {
  StageLayout& layout = stages_[stage.name];
  for (size_t i = 0; i < stage.axes.size(); ++i) {
    if (constant_bound(layout.extent[i]).value_or(INT64_MAX) <= 1 << 16) continue;
    fail(
        "at {}, {}.{} runs {} times, and a GPU has room only for a small constant: compute it "
        "further in, or inline it",
        stage.at->text(), stage.name, stage.axes[i].name, size_text(layout.extent[i]));
  }
  layout.size = std::max<int64_t>(constant_bound(product(layout.extent)).value_or(INT32_MAX), 1) *
                std::ssize(stage.writes);
  if (layout.home == Home::fragments && stage.fragments)
    layout.size /= index_of(stage.axes, stage.fragments->cols) >= 0 ? kWarp : 8;
}

// The stage's splits and fusions again, on its region.
void Layout::place_loops(const Stage& stage) {
  StageLayout& layout = stages_[stage.name];
  Bindings& extents = extents_[stage.name];
  for (size_t i = 0; i < stage.axes.size(); ++i) extents[stage.axes[i].name] = layout.extent[i];
  for (const Axis& axis : stage.reductions) extents[axis.name] = axis.extent;
  for (const Transform& t : stage.transforms) {
    if (t.is_split) {
      extents[t.outer] = ir::simplify((extents[t.whole] + (t.factor - 1)) / t.factor);
      extents[t.inner] = t.factor;
    } else {
      extents[t.whole] = ir::simplify(max(extents[t.outer], 0) * max(extents[t.inner], 0));
    }
  }
  for (const Level& level : stage.levels) {
    const Place place = nest.canonical({stage.name, level.name});
    const Level& bound = nest.level(place);
    const Expr& extent = extents[level.name];
    const bool fixed =
        bound.is_threads() || (bound.kind >= Level::Kind::vectorized && !as_constant(extent));
    layout.loops.push_back({place.text(),
                            fixed              ? bound.extent
                            : level.padded > 0 ? level.padded
                                               : extent,
                            bound.kind, level.reduces, bound.spread, threads_inside(nest, place)});
    layout.loops.back().reversed = bound.reversed;
    if (stage.fragments && level.kind == Level::Kind::lanes)
      layout.loops.back().lane = ir::is_const(level.extent, 8) ? fragment_row() : fragment_col();
  }
  layout.same_in_row = find_same_in_row(stage, layout);
}

void Layout::share_loops(const Stage& leader) {
  for (size_t depth = 0; depth < leader.levels.size(); ++depth) {
    std::vector<LoopLayout*> sharing;
    Expr extent = stages_[leader.name].loops[depth].extent;
    for (const Stage* member : nest.group(leader)) {
      if (member->with && nest.depth(*member->with) < static_cast<int>(depth)) continue;
      sharing.push_back(&stages_[member->name].loops[depth]);
      if (!same_value(extent, sharing.back()->extent)) extent = max(extent, sharing.back()->extent);
    }
    for (LoopLayout* loop : sharing) loop->extent = extent;
  }
}

// A region starts at its axis or after it, unless an index can fall as a loop passes its end.
bool Layout::may_underrun(const Stage& stage, size_t axis) const {
  const Expr distance = of(stage).min[axis] - stage.axes[axis].min;
  ir::Scope<ir::Interval> counts;
  const ir::Interval count(0, static_cast<int>(runtime::kMaxExtent));
  for (const std::string& loop : loops_in(distance)) counts.push(loop, count);
  for (const std::string& symbol : symbols_in(distance)) {
    if (index_of(nest.definition->interface.params, symbol) < 0)
      counts.push(make_symbol(symbol).as<ir::Variable>()->name, count);
  }
  if (ir::can_prove(distance >= 0, counts)) return false;
  for (const Stage* consumer : nest.consumers(stage)) {
    for (const Read& read : consumer->reads()) {
      if (read.name != stage.name) continue;
      const std::string loop = as_loop(read.index[axis]);
      const int a = index_of(consumer->axes, loop);
      if (loop.empty() || (a >= 0 && may_underrun(*consumer, a))) return true;
    }
  }
  return false;
}

void Layout::find_values(const Stage& stage) {
  StageLayout& layout = stages_[stage.name];
  Bindings &extents = extents_[stage.name], values;
  const auto guard = [&](bool reduces, const Expr& a, const Expr& b) {
    (reduces ? layout.reduction_guards : layout.guards).push_back(ir::LT::make(a, b));
  };
  for (size_t depth = 0; depth < stage.levels.size(); ++depth) {
    const std::string& name = stage.levels[depth].name;
    const LoopLayout& loop = layout.loops[depth];
    values[name] = loop_variable(loop.variable);
    if (!same_value(loop.extent, extents[name])) guard(loop.reduces, values[name], extents[name]);
  }

  // The outer part of a split needs no guard of its own: past its end, so is the whole.
  std::set<std::string> overruns;
  for (const Transform& t : std::views::reverse(stage.transforms)) {
    if (t.is_split) {
      values[t.whole] = (values[t.outer] * t.factor) + values[t.inner];
      if (overruns.contains(t.inner)) guard(t.reduces, values[t.inner], t.factor);
      if (overruns.contains(t.outer) ||
          !ir::is_const_zero(ir::simplify(extents[t.whole] % t.factor)))
        overruns.insert(t.whole);
    } else {
      if (overruns.contains(t.whole)) guard(t.reduces, values[t.whole], extents[t.whole]);
      values[t.outer] = quotient(values[t.whole], extents[t.inner]);
      values[t.inner] = values[t.whole] - (values[t.outer] * extents[t.inner]);
      if (const auto n = as_constant(extents[t.inner]); n > 0)
        values[t.inner] = values[t.whole] % *n;
    }
  }

  for (const Axis& axis : stage.reductions) {
    layout.values[axis.name] = values[axis.name];
    if (overruns.contains(axis.name)) guard(true, values[axis.name], axis.extent);
  }
  for (size_t i = 0; i < stage.axes.size(); ++i) {
    const Axis& axis = stage.axes[i];
    const Expr value = layout.values[axis.name] = layout.min[i] + values[axis.name];
    if (overruns.contains(axis.name)) guard(false, values[axis.name], layout.extent[i]);
    if (layout.min[i].same_as(axis.min) && layout.extent[i].same_as(axis.extent)) continue;
    guard(false, value, axis.min + axis.extent);
    layout.spare_guards.push_back(layout.edge_guards.emplace_back(layout.guards.back()));
    if (!may_underrun(stage, i)) continue;
    guard(false, axis.min - 1, value);
    layout.edge_guards.push_back(layout.guards.back());
  }
}

// Where all of its consumers are past their ends, a stage must not read: in place, what lies there
// may be another thread's to store.
void Layout::inherit_guards(const Stage& stage) {
  const std::vector<const Stage*> consumers = nest.consumers(stage);
  for (const Expr& guard : of(*consumers[0]).guards) {
    const auto has_it = [&](const Stage* consumer) {
      return std::ranges::any_of(of(*consumer).guards,
                                 [&](const Expr& e) { return ir::graph_equal(e, guard); });
    };
    const auto* less = guard.as<ir::LT>();
    if (!std::ranges::all_of(consumers, has_it) || !is_uniform(less->b)) continue;
    // It is enough that the first of the elements is past the end.
    const ir::Interval first =
        ir::bounds_of_expr_in_scope(less->a, varying_loops(stage, *consumers[0]));
    if (!first.has_lower_bound() || is_uniform(simplified(first.min))) continue;
    StageLayout& layout = stages_[stage.name];
    layout.spare_guards.push_back(
        layout.guards.emplace_back(ir::LT::make(simplified(first.min), less->b)));
    layout.edge_guards.push_back(layout.guards.back());
  }
}

void Layout::keep_needed_guards(const Stage& stage) {
  StageLayout& layout = stages_[stage.name];
  // Whether it is the same for a whole thread block.
  const auto is_common = [&](const Expr& e) {
    return std::ranges::all_of(loops_in(e), [&](const std::string& loop) {
      const Place place = nest.parse_place(loop);
      const LoopLayout& own = stages_.at(place.stage).loops[nest.depth(place)];
      return own.kind == Level::Kind::blocks || ir::is_const_one(own.extent);
    });
  };
  const auto is_safe = [&](const Read& read) {
    if (nest.definition->readable(read.name) < 0) {
      const StageLayout& producer = of(nest.stage(read.name));
      return producer.home == Home::shared && producer.covers_reads;
    }
    return std::ranges::all_of(
        read.index, [&](const Expr& e) { return is_common(substitute_loops(layout.values, e)); });
  };
  if (!std::ranges::all_of(stage.reads(), is_safe)) layout.spare_guards.clear();
  std::erase_if(layout.spare_guards, is_common);
}

void Layout::find_conditions(const Stage& stage) {
  Index& conditions = stages_[stage.name].conditions = terms_of(without_hints(stage.condition));
  for (const Expr& factor : stage.tensorized ? factors_along(stage, "") : std::array<Expr, 2>{}) {
    const auto read = as_read(factor);
    if (!read || nest.definition->readable(read->name) >= 0) continue;
    const Stage& operand = nest.stage(read->name);
    if (!of(operand).is_operand || !operand.needed.defined()) continue;
    const Expr nonzero =
        substitute_loops(operand.axes_at(read->index), without_hints(operand.needed));
    std::erase_if(conditions, [&](const Expr& term) { return ir::graph_equal(term, nonzero); });
  }
}

void Layout::add_launch(const Stage& leader) {
  LaunchLayout launch{&leader, {}, {}, threads_from(nest, leader, 0), 1};
  const bool is_alone = std::ranges::none_of(nest.stages, [&](const Stage& other) {
    return other.with && other.with->stage == leader.name;
  });
  for (size_t depth = 0; const LoopLayout& loop : of(leader).loops) {
    const std::string& name = leader.levels[depth++].name;
    if (loop.kind != Level::Kind::blocks) continue;
    // Thread blocks with nothing to do would crowd the others onto fewer multiprocessors.
    Expr extent = loop.extent;
    for (const Transform& t : leader.transforms) {
      if (t.is_split && t.inner == name && is_alone) extent = min(extent, t.extent);
    }
    launch.grid.push_back(max(extent, 0));
  }
  for (const Stage& stage : nest.stages) {
    if (&leader_of(nest, stage) != &leader) continue;
    launch.stages.push_back(&stage);
    launch.has_fragments |= stage.fragments.has_value();
    if (of(stage).home == Home::shared)
      launch.team = max(launch.team, threads_from(nest, stage, 0));
    // A shuffle takes a whole warp.
    if (of(stage).reduced_across() != nullptr) launch.threads = kWarp;
  }
  launch.team = ir::simplify(launch.team);
  launch.threads = ir::is_const_one(launch.threads)
                       ? launch.team
                       : ir::simplify(max(launch.team, launch.threads));
  launch.most_threads = constant_bound(launch.threads).value_or(INT32_MAX);

  const auto reserve = [&](const Stage& stage, int64_t count) {
    const int64_t offset = launch.shared_bytes;
    launch.shared_bytes +=
        aligned(std::min<int64_t>(count, INT32_MAX) * storage_type(stage).bytes());
    return Expr(static_cast<int>(std::min<int64_t>(offset, INT32_MAX)));
  };
  for (const Stage* stage : launch.stages) {
    StageLayout& layout = stages_[stage->name];
    if (layout.home == Home::shared)
      layout.offset = reserve(*stage, layout.size * stage->storage.buffers);
    if (layout.reduced_across() == nullptr) continue;
    if (nest.target.backend != Backend::cuda) {
      layout.exchange_offset = reserve(*stage, launch.most_threads * std::ssize(stage->writes));
    } else if (constant_bound(layout.reduced_across()->extent) > kWarp) {
      layout.exchange_offset =
          reserve(*stage, launch.most_threads / kWarp * std::ssize(stage->writes));
    }
  }
  launches.push_back(std::move(launch));
}

}  // namespace halyard::internal::gpu
