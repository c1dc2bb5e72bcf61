// The part of Values that finds a thread's elements, and the conditions under which each counts.
#include "dsl/internal/gpu/operands.h"
#include "dsl/internal/gpu/values.h"

namespace halyard::internal::gpu {
namespace {

// As (i / 32) % 8, the simplifier can see that neighbours have the same (i % 256) / 32.
Expr dividing_first(const Expr& e) {
  const auto* quotient = e.as<ir::Div>();
  const auto* rest = quotient != nullptr && e.type().is_int() ? quotient->a.as<ir::Mod>() : nullptr;
  if (rest == nullptr) return e;
  const int whole = as_constant(rest->b).value_or(0), part = as_constant(quotient->b).value_or(0);
  return whole > 0 && part > 0 && whole % part == 0 ? rest->a / part % (whole / part) : e;
}

void remove_each(Index& conditions, const Index& unwanted) {
  for (const Expr& e : unwanted)
    std::erase_if(conditions, [&](const Expr& guard) { return guard.same_as(e); });
}

}  // namespace

Expr strict(const Expr& e) {
  Expr plain = rewrite(without_hints(e), dividing_first);
  if (!has_node(plain, [](const Expr& node) { return node.type().is_float(); })) return plain;
  return ir::substitute_in_all_lets(
      ir::strictify_float(ir::common_subexpression_elimination(plain)));
}

Expr at_point(const Expr& e, const Point& point) {
  return substitute_loops(point.values, strict(e));
}

Index at_point(const Index& index, const Point& point) {
  Index result;
  for (const Expr& e : index) result.push_back(at_point(e, point));
  return result;
}

Expr both(const Expr& a, const Expr& b) {
  return ir::is_const_one(b) ? a : ir::is_const_one(a) ? b : a && b;
}

// In one order, so that two stages find that they load under the same predicate.
Expr Values::all_of(const Index& conditions) {
  std::set<Expr, ir::IRGraphDeepCompare> terms;
  for (const Expr& condition : conditions) {
    const Expr term = simplified(condition);
    if (ir::is_const_zero(term)) return term;
    if (!ir::is_const_one(term)) terms.insert(term);
  }
  Expr all;
  for (const Expr& term : terms) all = all.defined() ? all && term : term;
  return all.defined() ? code_.name(all) : ir::const_true();
}

// If a bound can be made a multiple of the vector, its lanes are all inside or all outside.
Expr Values::lane_condition(const Expr& condition, const LoopLayout& vector) {
  const auto* less = condition.as<ir::LT>();
  if (less == nullptr || !less->a.type().is_int() || !ir::expr_uses_var(less->a, vector.variable) ||
      ir::expr_uses_var(less->b, vector.variable)) {
    return condition;
  }
  const Expr first = substitute_loops({{vector.variable, 0}}, less->a);
  const bool whole = same_value(difference(less->a, first), loop_variable(vector.variable)) &&
                     memory_.require_multiples({simplified(first), less->b},
                                               as_constant(vector.extent).value_or(1));
  return whole ? first < less->b : condition;
}

Point Values::place(const Stage& stage, const Bindings& loops) const {
  Point point{loops, {}, {}, {}, {}};
  for (const auto& [name, value] : layout_.of(stage).values)
    point.values[name] = simplified(substitute_loops(loops, value));
  return point;
}

std::vector<Point> Values::points(const Stage& stage, const Cursor& at, bool terms,
                                  bool in_registers) {
  const std::vector<LoopLayout>& loops = layout_.of(stage).loops;
  const bool has_vector = !loops.empty() && loops.back().kind == Level::Kind::vectorized &&
                          (terms || !loops.back().reduces);
  return points_along(has_vector ? &loops.back() : nullptr, stage, at, terms, in_registers);
}

std::vector<Point> Values::points_along(const LoopLayout* vector, const Stage& stage,
                                        const Cursor& at, bool terms, bool in_registers) {
  const StageLayout& own = layout_.of(stage);
  // The conditions for writing it, those for reading besides, and those that read tensors.
  Index conditions = own.guards, for_reads, tests;
  if (in_registers && !stage.fragments) remove_each(conditions, own.spare_guards);
  const auto is_unguarded = [&](const Read& read) {
    return definition_.readable(read.name) >= 0 || !layout_.nest.stage(read.name).at ||
           layout_.of(layout_.nest.stage(read.name)).home == Home::fragments;
  };
  if (own.is_operand) {
    remove_each(conditions, for_reads = own.edge_guards);
  } else if (stage.fragments && (own.home == Home::fragments || in_registers) &&
             (stage.tensorized || std::ranges::all_of(stage.reads(), is_unguarded))) {
    std::swap(conditions, for_reads);
  }
  // A tile's padding is computed with the rest, but is not worth storing.
  if (stage.fragments && own.home == Home::scratch && !terms && stage.needed.defined() &&
      reads_in(stage.needed).empty())
    conditions.push_back(substitute_loops(own.values, without_hints(stage.needed)));
  if (terms)
    conditions.insert(conditions.end(), own.reduction_guards.begin(), own.reduction_guards.end());
  for (const Expr& term : own.is_operand ? nonzero_part(stage).second
                          : terms        ? own.conditions
                                         : Index{}) {
    if (std::ranges::any_of(at.implied, [&](const Expr& e) { return ir::graph_equal(e, term); }))
      continue;
    if (reads_in(term).empty()) {
      (own.is_operand ? for_reads : conditions)
          .push_back(substitute_loops(own.values, ir::strictify_float(term)));
    } else {
      tests.push_back(term);
    }
  }
  for (Index* list : {&conditions, &for_reads}) {
    for (Expr& condition : *list) {
      condition = substitute_loops(at.loops, condition);
      if (vector != nullptr) condition = lane_condition(condition, *vector);
    }
    std::erase_if(*list, [&](const Expr& condition) {
      return std::ranges::any_of(
          at.settled, [&](const Expr& e) { return ir::graph_equal(e, simplified(condition)); });
    });
  }
  conditions.insert(conditions.end(), at.active.begin(), at.active.end());
  for_reads.insert(for_reads.end(), at.wanted.begin(), at.wanted.end());
  // Where each of a team has the value, one writes it.
  if (own.home >= Home::shared) conditions.push_back(at.rank == 0);

  std::vector<Point> all(vector != nullptr ? as_constant(vector->extent).value_or(1) : 1);
  for (int lane = 0; Point& point : all) {
    Bindings loops = at.loops;
    if (vector != nullptr) {
      const Bindings own_lane = {{vector->variable, lane++}};
      for (auto& [name, value] : loops) value = substitute_loops(own_lane, value);
      loops.insert(*own_lane.begin());
    }
    point = place(stage, loops);
    const auto holds = [&](Index list) {
      for (Expr& e : list) e = substitute_loops(loops, e);
      return all_of(list);
    };
    point.kept = holds(conditions);
    point.predicate = point.in_loops = code_.name(both(point.kept, holds(for_reads)));
    for (const Expr& test : tests) {
      const Expr passes = evaluate_one(at_point(test, point), point);
      point.predicate = code_.name(point.predicate && passes);
      if (!own.is_operand)
        point.kept = for_reads.empty() ? point.predicate : code_.name(point.kept && passes);
    }
  }
  return all;
}

Expr Values::trip_count(const Stage& stage, size_t depth, Cursor& at) {
  const StageLayout& own = layout_.of(stage);
  std::set<std::string>
      alike;  // the loops so far that all of the thread block's threads are at one place in
  for (const Place& place : layout_.nest.loops_around(stage)) {
    if (at.loops.contains(place.text()) && !layout_.nest.level(place).is_threads())
      alike.insert(place.text());
  }
  const auto agreed = [&](const Expr& e) {
    return std::ranges::all_of(loops_in(e),
                               [&](const std::string& loop) { return alike.contains(loop); });
  };
  Expr count = own.loops[depth].extent;
  for (const Expr& term : terms_of(without_hints(stage.condition))) {
    const auto* less = term.as<ir::LT>();
    if (less == nullptr || as_loop(less->a) != stage.levels[depth].name) continue;
    const auto of_this_launch = [&](const Read& read) {
      return std::ranges::count(launch_.stages, read.name, &Stage::name) > 0;
    };
    const Expr end = substitute_loops(own.values, less->b);
    if (!agreed(end) || std::ranges::any_of(reads_in(end), of_this_launch)) continue;
    // A tensor is read only at indices that are inside it.
    Index inside;
    for (const Read& read : reads_in(end)) {
      const int t = definition_.readable(read.name);
      const Index& extents = t >= 0 ? definition_.operands[t].extents
                                    : layout_.of(layout_.nest.stage(read.name)).extent;
      for (size_t i = 0; i < extents.size(); ++i) {
        if (reads_in(read.index[i]).empty())
          inside.push_back(
              substitute_loops(at.loops, read.index[i] >= 0 && read.index[i] < extents[i]));
      }
    }
    const Expr predicate = all_of(inside);
    count = code_.name(min(count, evaluate_one(substitute_loops(at.loops, end),
                                               {at.loops, {}, predicate, predicate, {}})));
    if (launch_.has_fragments) at.implied.push_back(term);
  }
  return count;
}

}  // namespace halyard::internal::gpu
