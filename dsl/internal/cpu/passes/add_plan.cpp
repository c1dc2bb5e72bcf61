// Moves every allocation that is not small into the runtime's scratch memory, and starts the kernel
// with a call of halyard_plan(), which reports how much that is and may stop the kernel.
#include <ranges>

#include "base/text.h"
#include "dsl/internal/codegen/packing.h"
#include "dsl/internal/cpu/passes.h"
#include "dsl/internal/ir/independence.h"
#include "runtime/kernel.h"

namespace halyard::internal {
namespace {

using Halide::cast;
using ir::Stmt;

constexpr int kMaxStackBytes = 4096;
// Far more than any machine has, and far less than would overflow.
constexpr int64_t kTooManyBytes = int64_t{1} << 48;

struct PlanInputs {
  Expr refusal, work, stored_bytes;
  // The Funcs that can be computed ahead of time; whether they have been; and Plan::packed_tag.
  std::set<std::string> packed_funcs = {};
  Expr is_packed = {}, packed_tag = {};
};

PlanInputs plan_inputs(const Nest& nest, const Buffers& buffers) {
  const Definition& definition = *nest.definition;
  Expr work = 0.0f, stored = 0.0f;
  for (const Stage& stage : definition.stages) {
    work += stage.iterations();
    if (stage.tensor >= 0)
      stored += stage.iterations() * runtime::bytes_of(definition.operands[stage.tensor].dtype);
  }
  const auto count = [&](const Expr& e) {
    return buffers.bind_symbols(cast<int64_t>(min(e, 0x1p60f)));
  };
  PlanInputs inputs{buffers.bind_symbols(refusal(nest.preconditions())), count(work),
                    count(stored)};
  for (const Stage& stage : nest.stages) {
    if (!stage.storage.packed) continue;
    inputs.packed_funcs.insert(func_name(stage));
    inputs.is_packed = buffers.bind_symbols(make_symbol(kPackedName) != 0);
    inputs.packed_tag = buffers.bind_symbols(packed_tag(nest));
  }
  return inputs;
}

Expr packed_offset(const std::string& func) {
  return ir::Variable::make(Halide::Int(64), "halyard.packed." + func);
}

Expr aligned(const Expr& bytes) {
  return divide_up(bytes, runtime::kScratchAlignment) * runtime::kScratchAlignment;
}

Expr verdict() { return ir::Variable::make(Halide::Int(32), "halyard.verdict"); }

// An extent is a difference of two ends, such as min(i, n) - i, which interval arithmetic takes to
// be as large as n. This gives an upper bound whose sums are inside every min and max, where they
// cancel.
class Cancelled {
 public:
  Expr of(const Expr& e, bool negated = false) {
    if (const auto* op = e.as<ir::Add>()) return sum(of(op->a, negated), of(op->b, negated));
    if (const auto* op = e.as<ir::Sub>()) return sum(of(op->a, negated), of(op->b, !negated));
    if (const auto* op = e.as<ir::Min>())
      return pick(negated, of(op->a, negated), of(op->b, negated));
    if (const auto* op = e.as<ir::Max>())
      return pick(!negated, of(op->a, negated), of(op->b, negated));
    if (const auto* op = e.as<ir::Select>())
      return max(of(op->true_value, negated), of(op->false_value, negated));
    if (const auto* op = e.as<ir::Mul>(); op != nullptr && is_stride(op->b))
      return times(of(op->a, negated), op->b);
    return negated ? 0 - e : e;
  }

 private:
  // A window's stride, which is known to be positive.
  static bool is_stride(const Expr& e) {
    return e.as<ir::Max>() != nullptr && ir::is_positive_const(e.as<ir::Max>()->b);
  }

  static Expr times(const Expr& e, const Expr& stride) {
    if (const auto* op = e.as<ir::Min>()) return min(times(op->a, stride), times(op->b, stride));
    if (const auto* op = e.as<ir::Max>()) return max(times(op->a, stride), times(op->b, stride));
    if (const auto* op = e.as<ir::Add>()) return times(op->a, stride) + times(op->b, stride);
    return e * stride;
  }

  static Expr pick(bool larger, const Expr& a, const Expr& b) {
    return larger ? max(a, b) : min(a, b);
  }

  Expr sum(const Expr& a, const Expr& b) {
    if (--budget_ < 0) return a + b;
    if (const auto* op = a.as<ir::Min>()) return min(sum(op->a, b), sum(op->b, b));
    if (const auto* op = a.as<ir::Max>()) return max(sum(op->a, b), sum(op->b, b));
    return b.as<ir::Min>() != nullptr || b.as<ir::Max>() != nullptr ? sum(b, a) : a + b;
  }

  int budget_ = 512;
};

// To pack, a kernel computes some of its outermost stages; and once those are packed, all the
// others.
class SelectStages : public ir::IRMutator {
 public:
  explicit SelectStages(const PlanInputs& inputs) : inputs_(inputs) {}

 private:
  using IRMutator::visit;

  Stmt visit(const ir::ProducerConsumer* op) override {
    if (!op->is_producer) return IRMutator::visit(op);
    return ir::IfThenElse::make(
        inputs_.packed_funcs.contains(op->name) ? packing_ || !inputs_.is_packed : !packing_, op);
  }

  // Between the stages, the ends of loops are read from tensors that have no data while it packs.
  Stmt visit(const ir::For* op) override { return ir::IfThenElse::make(!packing_, op); }
  Stmt visit(const ir::LetStmt* op) override {
    const Expr value = has_load(op->value)
                           ? either(packing_, ir::make_one(op->value.type()), op->value)
                           : op->value;
    return ir::LetStmt::make(op->name, value, mutate(op->body));
  }

  const PlanInputs& inputs_;
  const Expr packing_ = verdict() == static_cast<int>(runtime::Verdict::pack);
};

class PlaceAllocations : public ir::IRMutator {
 public:
  explicit PlaceAllocations(const PlanInputs& inputs) : inputs_(inputs) {}
  // Each allocation lies after those around it. Its end is a let at the top of the kernel.
  std::vector<std::pair<std::string, Expr>> ends;
  Expr shared_bytes = cast<int64_t>(0), task_bytes = cast<int64_t>(0);
  std::map<std::string, Expr> packed_bytes;  // by Func
  Expr too_large = ir::const_false();

 private:
  // A let or a loop.
  struct Binding {
    std::string name;
    Expr value, last;
  };

  using IRMutator::visit;

  Stmt visit(const ir::LetStmt* op) override {
    bindings_.push_back(op->name.starts_with(kLargestMark) ? Binding{op->name, 1, INT32_MAX}
                                                           : Binding{op->name, op->value, {}});
    const Stmt body = mutate(op->body);
    bindings_.pop_back();
    return ir::LetStmt::make(op->name, op->value, body);
  }

  Stmt visit(const ir::For* op) override {
    // A task has one share of the scratch, so any parallel loop inside it runs serially.
    const bool forks = op->for_type == ir::ForType::Parallel && !in_task_;
    const ir::ScopedValue task(in_task_, in_task_ || forks);
    const ir::ScopedValue offset(offset_, forks ? cast<int64_t>(0) : offset_);
    const ir::ScopedValue inside(loops_, loops_ + 1);
    bindings_.push_back({op->name, op->min, op->min + op->extent - 1});
    const Stmt body = mutate(op->body);
    bindings_.pop_back();
    const bool nested = op->for_type == ir::ForType::Parallel && !forks;
    return ir::For::make(op->name, op->min, op->extent, nested ? ir::ForType::Serial : op->for_type,
                         op->partition_policy, op->device_api, body);
  }

  Stmt visit(const ir::Allocate* op) override {
    Index constants;
    double most_bytes = op->type.bytes();
    Expr size = Expr(most_bytes), outer_stride;
    for (const Expr& extent : op->extents) {
      const int constant = std::max(constant_bound(extent), 1);
      constants.emplace_back(constant);
      most_bytes *= constant;
      const std::optional<Expr> bound = upper_bound(extent);
      if (!bound && constant == INT32_MAX)
        fail("the size of {} depends on the data: compute it further out", op->name);
      outer_stride = size / op->type.bytes();
      size *= cast<double>(clamp(bound.value_or(constant), 1, constant));
    }
    const bool packed = inputs_.packed_funcs.contains(op->name);
    if (most_bytes <= kMaxStackBytes && !packed) {
      return ir::Allocate::make(op->name, op->type, Halide::MemoryType::Stack, constants,
                                op->condition, mutate(op->body), {}, {}, op->padding);
    }
    Expr bytes = cast<int64_t>(min(size, Expr(static_cast<double>(kTooManyBytes)))) +
                 (op->padding * op->type.bytes());
    if (packed) bytes = select(inputs_.is_packed, 0, packed_bytes[op->name] = bytes);
    // Halide's strides have 32 bits.
    if (outer_stride.defined()) too_large = too_large || outer_stride > Expr(double{INT32_MAX});
    ends.emplace_back(fmt::format("halyard.end.{}", ends.size()), offset_ + aligned(bytes));
    const Expr end = ir::Variable::make(Halide::Int(64), ends.back().first);
    Expr& most = in_task_ ? task_bytes : shared_bytes;
    most = max(most, end);

    const Expr pointer = packed ? call_runtime(Halide::Handle(), "halyard_packed",
                                               {offset_, packed_offset(op->name)})
                                : call_runtime(Halide::Handle(), kScratchFunction, {offset_});
    const ir::ScopedValue offset(offset_, end);
    const ir::ScopedBinding<> placed(placed_, op->name);
    return ir::LetStmt::make(op->name, pointer, mutate(op->body));
  }

  Stmt visit(const ir::Free* op) override {
    return placed_.contains(op->name) ? ir::Evaluate::make(0) : Stmt(op);
  }

  int constant_bound(Expr e) const {
    for (const Binding& binding : std::views::reverse(bindings_)) {
      if (!binding.last.defined()) e = ir::graph_substitute(binding.name, binding.value, e);
    }
    e = Cancelled().of(ir::substitute_in_all_lets(ir::lower_intrinsics(e)));
    return as_constant(ir::find_constant_bound(e, ir::Direction::Upper)).value_or(INT32_MAX);
  }

  // In terms of the kernel's arguments alone, and so not of what any tensor holds.
  std::optional<Expr> upper_bound(Expr e) const {
    for (const Binding& binding : std::views::reverse(bindings_)) {
      if (!ir::expr_uses_var(e, binding.name)) continue;
      // Outside all loops, a stage is largest when no loop is shortened.
      if (!binding.last.defined() || loops_ == 0) {
        e = ir::substitute(binding.name, binding.last.defined() ? binding.last : binding.value, e);
        continue;
      }
      ir::Scope<ir::Interval> scope;
      scope.push(binding.name, {binding.value, binding.last});
      const ir::Interval bounds =
          ir::bounds_of_expr_in_scope(ir::simplify(ir::lower_intrinsics(e)), scope);
      if (!bounds.has_upper_bound()) return {};
      e = bounds.max;
    }
    if (has_load(e)) return {};
    return ir::simplify(e);
  }

  const PlanInputs& inputs_;
  std::vector<Binding> bindings_;
  ir::Scope<> placed_;
  Expr offset_ = cast<int64_t>(0);
  int loops_ = 0;
  bool in_task_ = false;
};

}  // namespace

Expr is_streaming() { return verdict() == static_cast<int>(runtime::Verdict::run_streaming); }

Expr unknown_zero() { return verdict() >> 8; }

Stmt add_plan(const Stmt& s, const PassInput& kernel) {
  const PlanInputs inputs = plan_inputs(kernel.nest, kernel.buffers);
  const bool packs = !inputs.packed_funcs.empty();
  PlaceAllocations allocations(inputs);
  Stmt result =
      ir::IfThenElse::make(verdict() != static_cast<int>(runtime::Verdict::stop),
                           allocations.mutate(packs ? SelectStages(inputs).mutate(s) : s));
  Expr packed_bytes = cast<int64_t>(packs ? 0 : -1);
  for (const auto& [func, bytes] : allocations.packed_bytes) {
    allocations.ends.emplace_back(as_loop(packed_offset(func)),
                                  ir::simplify(aligned(packed_bytes)));
    packed_bytes = packed_offset(func) + bytes;
  }
  const Expr refusal = select(
      allocations.too_large,
      Expr(std::string("at these sizes, a slice of its scratch memory would pass 2^31 elements")),
      inputs.refusal);
  const Definition& definition = *kernel.nest.definition;
  const int layout = kernel.nest.column_major               ? runtime::Plan::kColumnMajor
                     : last_axis_is_independent(definition) ? runtime::Plan::kPointwise
                                                            : 0;
  const int traits = layout | (stores_are_complete(definition) ? runtime::Plan::kStoresAll : 0);
  const Expr plan = call_runtime(
      Halide::Int(32), "halyard_plan",
      {refusal, allocations.shared_bytes, allocations.task_bytes, inputs.work, inputs.stored_bytes,
       packed_bytes, packs ? inputs.packed_tag : cast<uint64_t>(0), traits});
  result = ir::LetStmt::make(as_loop(verdict()), plan, result);
  for (const auto& [name, end] : std::views::reverse(allocations.ends))
    result = ir::LetStmt::make(name, end, result);
  return result;
}

}  // namespace halyard::internal
