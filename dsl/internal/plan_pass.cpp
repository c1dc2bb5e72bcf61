// Lays out a kernel's scratch memory ahead of time, so that its size is known before it runs.
#include <ranges>

#include "dsl/internal/passes.h"
#include "dsl/internal/text.h"
#include "runtime/kernel.h"

namespace halyard::internal {
namespace {

using Halide::cast;
using ir::Stmt;

constexpr int kMaxStackBytes = 4096;
// Far more than any machine has, and far less than would overflow.
constexpr int64_t kTooManyBytes = int64_t{1} << 48;

Expr verdict() { return ir::Variable::make(Halide::Int(32), "halyard.verdict"); }

Expr call_runtime(Halide::Type type, const std::string& name, Index arguments) {
  arguments.insert(arguments.begin(), ir::Call::make(Halide::Handle(), ir::Call::get_user_context,
                                                     {}, ir::Call::PureIntrinsic));
  return ir::Call::make(type, name, arguments, ir::Call::Extern);
}

class PlaceAllocations : public ir::IRMutator {
 public:
  // Each allocation lies after those around it. Its end is a let at the top of the kernel.
  std::vector<std::pair<std::string, Expr>> ends;
  Expr shared_bytes = cast<int64_t>(0), task_bytes = cast<int64_t>(0);

 private:
  // A let or a loop.
  struct Binding {
    std::string name;
    Expr value, last;
  };

  using IRMutator::visit;

  Stmt visit(const ir::LetStmt* op) override {
    bindings_.push_back({op->name, op->value, {}});
    const Stmt body = mutate(op->body);
    bindings_.pop_back();
    return ir::LetStmt::make(op->name, op->value, body);
  }

  Stmt visit(const ir::For* op) override {
    // A task has one share of the scratch, so any parallel loop inside it runs serially.
    const bool forks = op->for_type == ir::ForType::Parallel && !in_task_;
    const ir::ScopedValue task(in_task_, in_task_ || forks);
    const ir::ScopedValue offset(offset_, forks ? cast<int64_t>(0) : offset_);
    bindings_.push_back({op->name, op->min, op->min + op->extent - 1});
    const Stmt body = mutate(op->body);
    bindings_.pop_back();
    const bool nested = op->for_type == ir::ForType::Parallel && !forks;
    return ir::For::make(op->name, op->min, op->extent, nested ? ir::ForType::Serial : op->for_type,
                         op->partition_policy, op->device_api, body);
  }

  Stmt visit(const ir::Allocate* op) override {
    Index extents;
    Expr size = Expr(static_cast<double>(op->type.bytes()));
    for (const Expr& extent : op->extents) {
      extents.push_back(ir::simplify(max(upper_bound(extent, op->name), 1)));
      size *= cast<double>(extents.back());
    }
    if (ir::as_const_float(ir::simplify(size)).value_or(kMaxStackBytes + 1) <= kMaxStackBytes) {
      return ir::Allocate::make(op->name, op->type, Halide::MemoryType::Stack, extents, op->condition, mutate(op->body), {}, {}, op->padding);
    }
    const Expr bytes = cast<int64_t>(min(size, Expr(static_cast<double>(kTooManyBytes)))) +
                       (op->padding * op->type.bytes());
    const int align = runtime::kScratchAlignment;
    ends.emplace_back(fmt::format("halyard.end.{}", ends.size()),
                      offset_ + ((bytes + (align - 1)) / align * align));
    const Expr end = ir::Variable::make(Halide::Int(64), ends.back().first);
    Expr& most = in_task_ ? task_bytes : shared_bytes;
    most = max(most, end);

    const Expr pointer = call_runtime(Halide::Handle(), "halyard_scratch", {offset_});
    const ir::ScopedValue offset(offset_, end);
    const ir::ScopedBinding<> placed(placed_, op->name);
    return ir::LetStmt::make(op->name, pointer, mutate(op->body));
  }

  Stmt visit(const ir::Free* op) override {
    return placed_.contains(op->name) ? ir::Evaluate::make(0) : Stmt(op);
  }

  // In terms of the kernel's arguments alone.
  Expr upper_bound(Expr e, const std::string& name) const {
    for (const Binding& binding : std::views::reverse(bindings_)) {
      if (!e.defined() || !ir::expr_uses_var(e, binding.name)) continue;
      if (!binding.last.defined()) {
        e = ir::substitute(binding.name, binding.value, e);
        continue;
      }
      ir::Scope<ir::Interval> scope;
      scope.push(binding.name, {binding.value, binding.last});
      // Without this, min(i, n) - i would seem as large as n.
e = ir::bound_correlated_differences(ir::simplify(ir::lower_intrinsics(e)));
const ir::Interval bounds = ir::bounds_of_expr_in_scope(e, scope);
      e = bounds.has_upper_bound() ? bounds.max : Expr();
    }
    bool known = e.defined();
    for_each_node(e, [&](const Expr& node) { known &= node.as<ir::Load>() == nullptr; });
    if (!known) fail("the size of {} depends on the data: compute it further out", name);
    return ir::simplify(e);
  }

  std::vector<Binding> bindings_;
  ir::Scope<> placed_;
  Expr offset_ = cast<int64_t>(0);
  bool in_task_ = false;
};

}  // namespace

Expr is_streaming() { return verdict() == static_cast<int>(runtime::Verdict::run_streaming); }

Stmt add_plan(const Stmt& s, const PlanInputs& inputs) {
  PlaceAllocations allocations;
  Stmt result = ir::IfThenElse::make(verdict() != static_cast<int>(runtime::Verdict::stop),
                                     allocations.mutate(s));
  const Expr plan = call_runtime(Halide::Int(32), "halyard_plan",
                                 {inputs.refusal, allocations.shared_bytes, allocations.task_bytes,
                                  inputs.work, inputs.stored_bytes});
  result = ir::LetStmt::make(as_loop(verdict()), plan, result);
  for (const auto& [name, end] : std::views::reverse(allocations.ends))
    result = ir::LetStmt::make(name, end, result);
  return result;
}

}  // namespace halyard::internal
