// Halide calls a parallel loop's body once for each iteration, which costs as much as a short row
// does. This has each call run as many iterations as the runtime has given it.
//
// A fused loop, or one over the rows behind `...`, finds its place by a division. The quotient
// seldom changes, so the iterations that share one become an inner loop, whose addresses LLVM can
// step from one to the next.
#include "dsl/internal/cpu/passes.h"

namespace halyard::internal {
namespace {

using ir::Stmt;

// A task's scratch memory is where it is for all of its iterations.
class HoistScratch : public ir::IRMutator {
 public:
  std::vector<std::pair<std::string, Expr>> pointers;

 private:
  using IRMutator::visit;

  Expr visit(const ir::Call* op) override {
    if (op->name != kScratchFunction) return IRMutator::visit(op);
    pointers.emplace_back(ir::unique_name("scratch"), op);
    return ir::Variable::make(op->type, pointers.back().first);
  }
};

// Replaces the quotient of a loop's variable by one divisor, and the remainder.
class NameQuotient : public ir::IRMutator {
 public:
  NameQuotient(const ir::For& loop, const Buffers& buffers, const ir::Scope<Expr>& lets)
      : loop_(loop), lets_(lets), buffers_(buffers) {}

  Expr divisor;  // positive, if there is one
  Expr quotient() const { return loop_variable(loop_.name + ".quotient"); }

 private:
  using IRMutator::visit;

  // In terms of the kernel's arguments, if it is defined outside the loop.
  Expr resolved(const Expr& e) const {
    return rewrite(e, [&](const Expr& node) {
      const auto* variable = node.as<ir::Variable>();
      const Expr* value = variable != nullptr ? lets_.find(variable->name) : nullptr;
      return value != nullptr ? resolved(*value) : node;
    });
  }

  bool is_invariant(const Expr& e) const {
    return !has_node(e, [&](const Expr& node) {
      const auto* variable = node.as<ir::Variable>();
      return node.as<ir::Load>() != nullptr ||
             (variable != nullptr && !lets_.contains(variable->name) &&
              !buffers_.is_argument(variable->name));
    });
  }

  // A fused loop's extent is a product, and it runs only if no factor is 0.
  bool is_positive(const Expr& size) const {
    const Expr factor = resolved(size), zero = 0;
    const auto without = [&](const Expr& node) { return ir::equal(node, factor) ? zero : node; };
    return ir::can_prove(factor > 0) ||
           ir::is_const_zero(ir::simplify(rewrite(resolved(loop_.extent), without)));
  }

  bool divides(const Expr& number, const Expr& by) {
    if (as_loop(number) != loop_.name) return false;
    if (!divisor.defined() && !ir::is_const(by) && is_invariant(by) && is_positive(by))
      divisor = by;
    return divisor.defined() && ir::equal(divisor, by);
  }

  Expr visit(const ir::Div* op) override {
    return divides(op->a, op->b) ? quotient() : IRMutator::visit(op);
  }
  Expr visit(const ir::Mod* op) override {
    return divides(op->a, op->b) ? op->a - (quotient() * divisor) : IRMutator::visit(op);
  }

  // The multiplication and shift of Buffers::coordinates().
  Expr visit(const ir::Call* op) override {
    const auto* product =
        op->is_intrinsic(ir::Call::shift_right) ? op->args[0].as<ir::Mul>() : nullptr;
    if (product == nullptr || op->type != Halide::UInt(64)) return IRMutator::visit(op);
    const auto& [extent, multiplier, shift] = runtime::kRowDivisors[0];
    const std::set factors = {name_in(product->a), name_in(product->b)};
    if (factors != std::set{loop_.name, name_in(buffers_.symbol(multiplier))})
      return IRMutator::visit(op);
    // The extent is 0 where there is one axis.
    const Expr size = buffers_.symbol(extent), by = select(size > 0, size, INT32_MAX);
    if (!divisor.defined()) divisor = by;
    return ir::equal(divisor, by) ? Halide::cast(op->type, quotient()) : IRMutator::visit(op);
  }

  // Of a variable under any casts.
  std::string name_in(const Expr& e) const {
    if (const auto* cast = e.as<ir::Cast>()) return name_in(cast->value);
    const auto* variable = e.as<ir::Variable>();
    if (variable == nullptr) return "";
    const Expr* value = lets_.find(variable->name);
    return value != nullptr ? name_in(*value) : variable->name;
  }

  Stmt visit(const ir::LetStmt* op) override {
    const bool is_cast = op->value.as<ir::Cast>() != nullptr && !name_in(op->value).empty() &&
                         op->value.type() == Halide::UInt(64);
    return is_cast ? mutate(ir::substitute(op->name, op->value, op->body)) : IRMutator::visit(op);
  }

  const ir::For& loop_;
  const ir::Scope<Expr>& lets_;
  const Buffers& buffers_;
};

// Names each division that is the same in every iteration. LLVM would leave it in the loop, since
// the instruction can trap.
class HoistDivisions : public ir::IRMutator {
 public:
  explicit HoistDivisions(const std::string& loop) { varying_.insert(loop); }

  Stmt around(Stmt loop) const {
    for (const auto& [division, name] : names_)
      loop = ir::LetStmt::make(as_loop(name), division, loop);
    return loop;
  }

 private:
  using IRMutator::visit;

  bool varies(const Expr& e) const {
    return has_node(e, [&](const Expr& node) {
      const auto* call = node.as<ir::Call>();
      return node.as<ir::Load>() != nullptr || (call != nullptr && !call->is_pure()) ||
             (node.as<ir::Variable>() != nullptr &&
              varying_.contains(node.as<ir::Variable>()->name));
    });
  }

  template <class Division>
  Expr hoist(const Division* op) {
    if (op->type != Halide::Int(32) || ir::is_const(op->b) || varies(op))
      return IRMutator::visit(op);
    Expr& name = names_[ir::substitute(fixed_, Expr(op))];
    if (!name.defined()) name = loop_variable(ir::unique_name("division"));
    return name;
  }
  Expr visit(const ir::Div* op) override { return hoist(op); }
  Expr visit(const ir::Mod* op) override { return hoist(op); }

  template <class Let>
  auto with_let(const Let* op) {
    if (op->value.type().is_vector() || varies(op->value)) {
      varying_.insert(op->name);
    } else {
      fixed_[op->name] = ir::substitute(fixed_, op->value);
    }
    return IRMutator::visit(op);
  }
  Expr visit(const ir::Let* op) override { return with_let(op); }
  Stmt visit(const ir::LetStmt* op) override { return with_let(op); }

  Stmt visit(const ir::For* op) override {
    varying_.insert(op->name);
    return IRMutator::visit(op);
  }

  std::set<std::string> varying_;
  std::map<std::string, Expr> fixed_;  // the other lets in the loop
  std::map<Expr, Expr, ir::IRDeepCompare> names_;
};

class LoopInTasks : public ir::IRMutator {
 public:
  explicit LoopInTasks(const Buffers& buffers) : buffers_(buffers) {}

 private:
  using IRMutator::visit;

  Stmt visit(const ir::LetStmt* op) override {
    const ir::ScopedBinding<Expr> binding(lets_, op->name, op->value);
    return IRMutator::visit(op);
  }

  Stmt visit(const ir::For* op) override {
    if (op->for_type != ir::ForType::Parallel) return IRMutator::visit(op);
    const auto loop = [&](const Expr& variable, const Expr& min, const Expr& extent,
                          const Stmt& body, ir::ForType type = ir::ForType::Serial) {
      return ir::For::make(as_loop(variable), min, extent, type, op->partition_policy,
                           op->device_api, body);
    };
    const Expr own = loop_variable(op->name), first = loop_variable(op->name + ".task"),
               count = loop_variable(op->name + ".count");
    HoistScratch hoist;
    NameQuotient name(*op, buffers_, lets_);
    HoistDivisions divisions(op->name);
    Stmt task = divisions.mutate(name.mutate(hoist.mutate(op->body)));
    if (const Expr& size = name.divisor; size.defined()) {
      const Expr start = name.quotient() * size, from = max(start, first);
      const Expr least = first / size, end = first + count;
      task = divisions.around(loop(own, from, min(end - start, size) - (from - start), task));
      task = loop(name.quotient(), least, ((end - 1) / size) - least + 1, task);
    } else {
      task = divisions.around(loop(own, first, count, task));
    }
    hoist.pointers.emplace_back(as_loop(count),
                                call_runtime(Halide::Int(32), "halyard_iterations", {}));
    for (const auto& [variable, value] : hoist.pointers)
      task = ir::LetStmt::make(variable, value, task);
    return loop(first, op->min, op->extent, task, ir::ForType::Parallel);
  }

  const Buffers& buffers_;
  ir::Scope<Expr> lets_;
};

}  // namespace

ir::Stmt loop_in_tasks(const ir::Stmt& s, const PassInput& kernel) {
  return LoopInTasks(kernel.buffers).mutate(s);
}

}  // namespace halyard::internal
