#include "dsl/internal/gpu/values.h"

#include <span>

#include "base/numbers.h"
#include "base/text.h"
#include "dsl/internal/codegen/numerics.h"
#include "dsl/internal/gpu/primitives.h"

namespace halyard::internal::gpu {
namespace {

using Halide::cast;
using runtime::kNone;

// Replaces each read that is not in the index of another.
class OuterReads : public ir::IRGraphMutator {
 public:
  explicit OuterReads(std::function<Expr(const Expr&)> f) : f_(std::move(f)) {}

 private:
  using IRGraphMutator::visit;
  Expr visit(const ir::Call* op) override {
    if (as_read(op)) return f_(op);
    Expr e = IRGraphMutator::visit(op);
    if (op->name == kF16Bits) return widen(f16, e.as<ir::Call>()->args[0]);
    const auto rounding = as_rounding(e);
    return rounding
               ? cast(e.type(), widen(rounding->dtype, narrow(rounding->dtype, rounding->value)))
               : e;
  }

  std::function<Expr(const Expr&)> f_;
};

// As (i / 32) % 8, the simplifier can see that neighbours have the same (i % 256) / 32.
Expr dividing_first(const Expr& e) {
  const auto* quotient = e.as<ir::Div>();
  const auto* rest = quotient != nullptr && e.type().is_int() ? quotient->a.as<ir::Mod>() : nullptr;
  if (rest == nullptr) return e;
  const int whole = as_constant(rest->b).value_or(0), part = as_constant(quotient->b).value_or(0);
  return whole > 0 && part > 0 && whole % part == 0 ? rest->a / part % (whole / part) : e;
}

// Its floats are then safe from the simplifier. Nodes that were shared still are.
Expr strict(const Expr& e) {
  Expr plain = rewrite(without_hints(e), dividing_first);
  if (!has_node(plain, [](const Expr& node) { return node.type().is_float(); })) return plain;
  return ir::substitute_in_all_lets(
      ir::strictify_float(ir::common_subexpression_elimination(plain)));
}

// An expression of the stage at a point.
Expr at_point(const Expr& e, const Point& point) {
  return substitute_loops(point.values, strict(e));
}

Index at_point(const Index& index, const Point& point) {
  Index result;
  for (const Expr& e : index) result.push_back(at_point(e, point));
  return result;
}

Expr simplified_for_lanes(const Expr& e) {
  ir::Scope<ir::Interval> lanes;
  lanes.push(as_loop(fragment_row()), {0, 7});
  lanes.push(as_loop(fragment_col()), {0, 3});
  return ir::substitute_in_all_lets(ir::simplify(e, true, lanes));
}

Expr both(const Expr& a, const Expr& b) {
  return ir::is_const_one(b) ? a : ir::is_const_one(a) ? b : a && b;
}

// What a load gives when it is left out: NaN if an index out of range could be the cause.
Expr unread(Halide::Type type, const Expr& valid = ir::const_true()) {
  if (ir::is_const_one(valid)) return ir::make_zero(type);
  return type.is_float() ? Halide::reinterpret(type, Halide::UInt(type.bits()).max())
                         : ~ir::make_zero(type);
}

Expr unrounded(const Expr& e) {
  const auto rounding = as_rounding(e);
  return rounding ? rounding->value : e;
}

// An operand's value where that is not 0, and the conditions for it.
std::pair<Expr, Index> nonzero_part(const Stage& stage) {
  Expr value = unrounded(without_hints(stage.value()));
  Index conditions = terms_of(without_hints(stage.needed));
  for (const ir::Select* choice = nullptr;
       (choice = value.as<ir::Select>()) != nullptr && ir::is_const_zero(choice->false_value);
       value = Expr(choice->true_value))
    std::ranges::copy(terms_of(choice->condition), std::back_inserter(conditions));
  // Where it is needed, an index does not reach the clamp that block_reduction() has put on it.
  const Expr needed = without_hints(stage.needed);
  const auto* below = needed.as<ir::LT>();
  const auto unclamped = [&](const Expr& node) {
    const auto* clamp = node.as<ir::Min>();
    const auto* last = clamp != nullptr ? clamp->b.as<ir::Max>() : nullptr;
    const bool idle = last != nullptr && node.type() == Halide::Int(32) &&
                      ir::expr_uses_var(clamp->a, as_loop(below->a)) &&
                      ir::is_const(difference(clamp->a - below->a + below->b, last->a), 1);
    return idle ? clamp->a : node;
  };
  return {below != nullptr ? rewrite(value, unclamped) : value, conditions};
}

// For a value that is about to be rounded to 16 bits. An exact division takes ten times as long.
Expr with_rough_quotient(const Expr& e) {
  if (const auto* choice = e.as<ir::Select>()) {
    return select(choice->condition, with_rough_quotient(choice->true_value),
                  with_rough_quotient(choice->false_value));
  }
  const ir::Call* division = ir::Call::as_intrinsic(e, {ir::Call::strict_div});
  return division != nullptr && e.type() == Halide::Float(32)
             ? call(e.type(), kRoughDivide, division->args)
             : e;
}

void remove_each(Index& conditions, const Index& unwanted) {
  for (const Expr& e : unwanted)
    std::erase_if(conditions, [&](const Expr& guard) { return guard.same_as(e); });
}

std::vector<Element> own_elements(const Stage& stage, const std::vector<Point>& points) {
  std::vector<Element> elements;
  for (const Point& point : points) {
    for (int c = 0; c < static_cast<int>(stage.components()); ++c)
      elements.push_back({{stage.name, at_point(stage.axis_variables(), point), c}, &point.loops});
  }
  return elements;
}

// If the value is a read of global memory that is always there, the type that it has there.
std::optional<DType> type_in_memory(const Layout& layout, const Expr& value) {
  const auto read = as_read(value);
  if (!read) return {};
  const Definition& definition = *layout.nest.definition;
  if (const int t = definition.readable(read->name); t >= 0)
    return definition.spec(t).present == kNone ? std::optional(definition.operands[t].dtype)
                                               : std::nullopt;
  const Stage& stage = layout.nest.stage(read->name);
  if (stage.at || stage.type != Halide::Float(32)) return {};
  return Layout::narrow_type(stage).value_or(f32);
}

}  // namespace

bool is_copy(const Layout& layout, const Stage& stage) {
  return type_in_memory(layout, nonzero_part(stage).first) ==
         Layout::narrow_type(stage).value_or(f32);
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

// Nothing has checked the index tensors, as the runtime does for the CPU.
Expr Values::in_range(const Index& index, const Point& point, const std::vector<Read>& harmless) {
  Expr valid = ir::const_true();
  OuterReads check([&](const Expr& node) {
    const int t = definition_.readable(as_read(node).value_or(Read{}).name);
    if (t < 0 || !definition_.operands[t].high.defined() ||
        index_of(harmless, definition_.operands[t].name) >= 0)
      return node;
    const Expr value = evaluate_one(node, point);
    Expr inside = value <= cast<int64_t>(definition_.operands[t].high);
    if (definition_.spec(t).low != kNone) inside = inside && value >= 0;
    if (definition_.spec(t).present != kNone)
      inside = inside || definition_.symbol(definition_.spec(t).present) == 0;
    valid = both(valid, inside);
    return node;
  });
  for (const Expr& e : index) check.mutate(e);
  return valid;
}

Expr Values::is_inside(const Index& extents, const Index& index) {
  Index conditions;
  for (size_t i = 0; i < index.size(); ++i) {
    conditions.push_back(cast<uint32_t>(code_.name(index[i])) < cast<uint32_t>(extents[i]));
  }
  return all_of(conditions);
}

// Around tensor cores, integers are loaded wherever they exist, so that elements share them.
Access Values::prepare_load(const Stage& scratch, const Read& read, const Point& point,
                            const Expr& valid) {
  const StageLayout& own = layout_.of(scratch);
  Expr wanted = point.predicate;
  if (!scratch.type.is_float() && (scratch.storage.packed || launch_.has_fragments)) {
    Index offsets;
    for (const Expr& e : read.index) offsets.push_back(simplified(e - own.min[offsets.size()]));
    wanted = is_inside(own.extent, offsets);
  }
  Access access =
      memory_.element(scratch, read.index, read.component, code_.name(both(wanted, valid)), true);
  access.value = unread(access.type, valid);
  return access;
}

Access Values::prepare_load(int t, const Index& index, const Point& point, const Expr& valid) {
  const Operand& operand = definition_.operands[t];
  const runtime::Id optional = definition_.spec(t).present;
  const Expr present = optional != kNone ? definition_.symbol(optional) != 0 : ir::const_true();
  // An index that `where` tests is then loaded just once. Around tensor cores, one is also loaded
  // outside the loops that it does not depend on.
  const Expr wanted = operand.dtype != DType::i64 ? point.predicate
                      : launch_.has_fragments     ? is_inside(operand.extents, index)
                                                  : point.in_loops;
  Access access = memory_.element(t, index, code_.name(both(both(wanted, valid), present)));
  access.value = operand.dtype == DType::i64 ? Expr(0) : unread(access.type, valid);
  if (optional != kNone && operand.dtype != DType::i64) {
    uint64_t bits = 0;
    store_number(operand.dtype, operand.absent, reinterpret_cast<char*>(&bits));
    const Expr absent = access.type.is_float() ? ir::make_const(access.type, operand.absent)
                                               : ir::make_const(access.type, bits);
    access.value = ir::is_const_one(valid) ? absent : select(present, access.value, absent);
  }
  return access;
}

Expr Values::load_index(const Access& low, int t) {
  const Expr wide = definition_.symbol(definition_.spec(t).wide);
  Access high = low;
  high.inner = wide;
  const Index words = memory_.load({low, high});
  return code_.name(index_from_words(words[0], words[1], wide));
}

Index Values::load_all(const std::vector<Item>& reads, bool anywhere) {
  Index results(reads.size());
  std::vector<Access> accesses;
  std::vector<size_t> waiting;  // for each of those
  struct LocalRead {
    size_t position;
    Expr predicate, otherwise;
  };
  std::vector<Element> locals;
  std::vector<LocalRead> local_reads;
  for (size_t i = 0; i < reads.size(); ++i) {
    const Point& point = *reads[i].point;
    Read read = as_read(reads[i].value).value_or(Read{});
    const Expr valid = in_range(read.index, point), predicate = both(point.predicate, valid);
    read.index = resolve(read.index, point);
    const int t = definition_.readable(read.name);
    const Stage* stage = t < 0 ? &layout_.nest.stage(read.name) : nullptr;
    if (t >= 0 && definition_.operands[t].dtype == DType::i64) {
      results[i] = load_index(prepare_load(t, read.index, point, valid), t);
    } else if (stage != nullptr && stage->at) {
      locals.push_back({read, &point.loops});
      local_reads.push_back({i, anywhere || !ir::is_const_one(valid) ? predicate : ir::const_true(),
                             unread(stage->type, valid)});
    } else {
      waiting.push_back(i);
      accesses.push_back(t >= 0 ? prepare_load(t, read.index, point, valid)
                                : prepare_load(*stage, read, point, valid));
    }
  }
  for (size_t next = 0; const Expr& value : local_.load(locals)) {
    const auto& [i, predicate, otherwise] = local_reads[next++];
    results[i] = anywhere || !ir::is_const_one(predicate)
                     ? code_.bind(either(predicate, value, otherwise))
                     : value;
  }
  for (size_t next = 0; const Expr& stored : memory_.load(accesses)) {
    const size_t i = waiting[next++];
    const std::string name = as_read(reads[i].value).value_or(Read{}).name;
    const int t = definition_.readable(name);
    results[i] = t >= 0 ? cast(reads[i].value.type(), widen(definition_.operands[t].dtype, stored))
                        : decoded(layout_.nest.stage(name), stored);
  }
  return results;
}

Index Values::evaluate(const std::vector<Item>& items, bool anywhere) {
  // All the items' reads are loaded together, so that those of neighbouring lanes can be joined.
  // Any that must wait for an index go second.
  std::map<const Point*, std::map<Expr, Expr, ir::IRGraphDeepCompare>> loaded;
  for (const bool indirect : {false, true}) {
    std::vector<Item> reads;
    for (const Item& item : items) {
      OuterReads([&](const Expr& node) {
        if ((reads_in(node).size() > 1) == indirect &&
            loaded[item.point].emplace(node, node).second)
          reads.push_back({node, item.point});
        return node;
      }).mutate(item.value);
    }
    std::ranges::stable_sort(reads, {}, [&](const Item& read) {
      const std::string name = as_read(read.value).value_or(Read{}).name;
      return definition_.readable(name) < 0 && layout_.nest.stage(name).at ? name : "";
    });
    const Index values = load_all(reads, anywhere);
    for (size_t i = 0; i < reads.size(); ++i) loaded[reads[i].point][reads[i].value] = values[i];
  }
  Index results;
  for (const Item& item : items)
    results.push_back(OuterReads([&](const Expr& node) {
                        return loaded[item.point].at(node);
                      }).mutate(item.value));
  return results;
}

Index Values::resolve(Index index, const Point& point) {
  for (Expr& e : index)
    e = reads_in(e).empty() ? simplified_for_lanes(e) : code_.name(evaluate_one(e, point));
  return index;
}

Index Values::evaluate_at(Index values, const std::vector<Point>& points) {
  for (Expr& value : values) value = strict(value);
  std::vector<Item> items;
  for (const Point& point : points) {
    for (const Expr& value : values)
      items.push_back({substitute_loops(point.values, value), &point});
  }
  return evaluate(items, false);
}

Index Values::compute(const Stage& stage, const std::vector<Point>& points) {
  // Fragments are rounded as they are read.
  const bool rounds = layout_.of(stage).home != Home::fragments;
  Index values;
  for (const Write& write : stage.writes)
    values.push_back(facts.apply(rounds ? write.value : unrounded(write.value)));
  return evaluate_at(values, points);
}

Index Values::compute_terms(const Stage& stage, const Expr& factor, const Cursor& at,
                            const LoopLayout& vector) {
  const std::vector<Point> points = points_along(&vector, stage, at, true, true);
  Index values = evaluate_at({factor}, points);
  // A load that is left out gives 0 already.
  if (type_in_memory(layout_, unrounded(factor))) return values;
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = either(points[i].kept, values[i], ir::make_zero(factor.type()));
  return values;
}

Expr Values::address(const Stage& stage, const Expr& factor, const Cursor& at) {
  const Point point = place(stage, at.loops);
  return local_.address({as_read(at_point(factor, point)).value_or(Read{}), &point.loops});
}

Expr Values::test(const Stage& stage, const Expr& condition, const Cursor& at) {
  const Point point = points_along(nullptr, stage, at, false, false)[0];
  return code_.bind(evaluate_one(at_point(condition, point), point));
}

Index Values::read(const Stage& stage, const std::vector<Point>& points) {
  const std::vector<Element> elements = own_elements(stage, points);
  if (stage.at) return local_.load(elements);
  std::vector<Access> accesses;
  for (const auto& [read, loops] : elements) {
    accesses.push_back(memory_.element(stage, read.index, read.component,
                                       points[accesses.size() / stage.components()].predicate));
    accesses.back().value = unread(accesses.back().type);
  }
  Index values;
  for (const Expr& value : memory_.load(accesses, true)) values.push_back(cast(stage.type, value));
  return values;
}

void Values::write(const Stage& stage, const std::vector<Point>& points, const Index& values) {
  const std::vector<Element> elements = own_elements(stage, points);
  Index predicates;
  for (size_t i = 0; i < values.size(); ++i)
    predicates.push_back(points[i / stage.components()].kept);
  if (stage.at) return local_.store(elements, values, predicates);
  std::vector<Access> accesses;
  for (size_t i = 0; i < values.size(); ++i) {
    const Read& read = elements[i].read;
    accesses.push_back(memory_.element(stage, read.index, read.component, predicates[i]));
    accesses.back().value = encoded(stage, values[i]);
  }
  memory_.store(accesses);
}

// By cp.async, if the points are one vector in both memories.
bool Values::copy(const Stage& stage, const std::vector<Point>& points) {
  const std::vector<Element> elements = own_elements(stage, points);
  const auto is_kept_alike = [&](const Point& p) { return ir::equal(p.kept, points[0].kept); };
  if (local_.vector_at(elements, 0) != std::ssize(points) ||
      !std::ranges::all_of(points, is_kept_alike))
    return false;
  std::vector<Access> accesses;
  Expr valid;
  for (const Point& point : points) {
    Read read = as_read(at_point(nonzero_part(stage).first, point)).value_or(Read{});
    // The bounds of a block of terms are clamped, whatever they are made of.
    valid = in_range(read.index, point, reads_in(stage.needed));
    read.index = resolve(read.index, point);
    const int t = definition_.readable(read.name);
    accesses.push_back(t >= 0 ? prepare_load(t, read.index, point, valid)
                              : prepare_load(layout_.nest.stage(read.name), read, point, valid));
  }
  const Expr words = memory_.load_as_one(accesses);
  if (!words.defined()) return false;
  // It would give zeros where an index tensor is out of range.
  const Expr faulty = ir::is_const_one(valid) ? ir::const_false() : points[0].predicate && !valid;
  code_.add(copy_to_shared(local_.address(elements[0]), words, accesses[0].predicate,
                           both(points[0].kept, simplified(!faulty))));
  local_.store(elements, Index(points.size(), unread(stage.type, ir::const_false())),
               Index(points.size(), faulty));
  return true;
}

void Values::fill(const Stage& stage, const std::vector<Point>& points) {
  const bool copies = is_copy(layout_, stage);
  if (copies && copy(stage, points)) return;
  Index values = evaluate_at({nonzero_part(stage).first}, points);
  for (size_t i = 0; i < values.size() && !copies; ++i)
    values[i] = either(points[i].predicate, values[i], ir::make_zero(stage.type));
  write(stage, points, values);
}

void Values::store_output(const Stage& stage, const std::vector<Point>& points) {
  Index values = compute(stage, points);
  if (stage.fragments && bytes_of(definition_.operands[stage.tensor].dtype) == 2)
    std::ranges::transform(values, values.begin(), with_rough_quotient);
  for (Expr& value : layout_.packs() ? std::span(values) : std::span<Expr>())
    value = select(memory_.has_packed_tag(), value, unread(value.type(), ir::const_false()));
  std::vector<Access> accesses;
  for (const Point& point : points) {
    for (const Write& write : stage.writes) {
      const Index index = at_point(write.index, point);
      const Expr predicate = code_.name(both(point.predicate, in_range(index, point)));
      Access access = memory_.element(stage.tensor, resolve(index, point), predicate);
      access.value = narrow(definition_.operands[stage.tensor].dtype, values[accesses.size()]);
      accesses.push_back(access);
    }
  }
  memory_.store(accesses);
}

}  // namespace halyard::internal::gpu
