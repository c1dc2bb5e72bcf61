#include "dsl/internal/gpu/values.h"

#include <span>

#include "base/numbers.h"
#include "base/text.h"
#include "dsl/internal/codegen/numerics.h"
#include "dsl/internal/gpu/operands.h"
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

Expr simplified_for_lanes(const Expr& e) {
  ir::Scope<ir::Interval> lanes;
  lanes.push(as_loop(fragment_row()), {0, 7});
  lanes.push(as_loop(fragment_col()), {0, 3});
  return ir::substitute_in_all_lets(ir::simplify(e, true, lanes));
}

// What a load gives when it is left out: NaN if an index out of range could be the cause.
Expr unread(Halide::Type type, const Expr& valid = ir::const_true()) {
  if (ir::is_const_one(valid)) return ir::make_zero(type);
  return type.is_float() ? Halide::reinterpret(type, Halide::UInt(type.bits()).max())
                         : ~ir::make_zero(type);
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

std::vector<Element> own_elements(const Stage& stage, const std::vector<Point>& points) {
  std::vector<Element> elements;
  for (const Point& point : points) {
    for (int c = 0; c < static_cast<int>(stage.components()); ++c)
      elements.push_back({{stage.name, at_point(stage.axis_variables(), point), c}, &point.loops});
  }
  return elements;
}

}  // namespace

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
  if (is_zero_unless_loaded(layout_, unrounded(factor))) return values;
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
  if (is_copy(layout_, stage) && copy(stage, points)) return;
  const Expr value = nonzero_part(stage).first;
  Index values = evaluate_at({value}, points);
  for (size_t i = 0; i < values.size() && !is_zero_unless_loaded(layout_, value); ++i)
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
