// Widening 16-bit lanes in order takes a shuffle, and so does narrowing them. But a loop that
// treats all lanes alike may keep its 32-bit lanes in any order. With the even ones first, masks
// and shifts of adjacent pairs do instead.
#include "dsl/internal/cpu/passes.h"

namespace halyard::internal {
namespace {

using Halide::reinterpret;
using ir::Stmt;

class EvenLanesFirst : public ir::IRMutator {
 public:
  // False if a 32-bit lane meets another lane, a mask, or any memory but an accumulator.
  bool valid = true;
  bool converts = false;

  // Reorders the lanes of the accumulators before a statement, and puts them back after it; or the
  // reverse. So each lane adds up the same terms as it did.
  Stmt reordering(Stmt s, bool reverse) const {
    for (const auto& entry : accumulators_) {
      const auto* sums = entry.second.as<ir::Load>();
      const int half = sums->type.lanes() / 2;
      const auto slice = [&](int first, int stride) {
        return ir::Shuffle::make_slice(sums, first, stride, half);
      };
      const auto reorder = [&](bool back) {
        const Expr value = back ? ir::Shuffle::make_interleave({slice(0, 1), slice(half, 1)})
                                : ir::Shuffle::make_concat({slice(0, 2), slice(1, 2)});
        return ir::Store::make(sums->name, value, sums->index, {}, sums->predicate, {});
      };
      s = ir::Block::make({reorder(reverse), s, reorder(!reverse)});
    }
    return s;
  }

  using IRMutator::mutate;

  Expr mutate(const Expr& e) override {
    const Halide::Type type = e.type();
    if (type.is_scalar() || e.as<ir::Broadcast>() != nullptr) {
      const Expr value = type.is_scalar() ? e : e.as<ir::Broadcast>()->value;
      valid &= !has_node(value, [](const Expr& node) { return node.type().is_vector(); });
      return e;
    }
    if (!valid) return e;
    valid = type.lanes() % 8 == 0 && e.as<ir::Ramp>() == nullptr &&
            e.as<ir::Shuffle>() == nullptr && e.as<ir::VectorReduce>() == nullptr &&
            (as_loop(e).empty() || names_.contains(as_loop(e))) &&
            (type.bits() == 32 ? !in_mask_ : type.is_bool() || type.element_of().bits() == 16) &&
            type.element_of() != Halide::Float(16);
    const ir::ScopedValue in_mask(in_mask_, type.is_bool());
    return IRMutator::mutate(e);
  }

 private:
  using IRMutator::visit;

  Stmt visit(const ir::LetStmt* op) override {
    if (op->value.type().is_vector()) names_.insert(op->name);
    return IRMutator::visit(op);
  }

  Expr visit(const ir::Let* op) override {
    if (op->value.type().is_vector()) names_.insert(op->name);
    return IRMutator::visit(op);
  }

  Stmt visit(const ir::For* op) override {
    valid = false;
    return op;
  }

  // The other side is a vector's tail, and stays as it is.
  Stmt visit(const ir::IfThenElse* op) override {
    if (!op->else_case.defined()) return IRMutator::visit(op);
    valid &= names_.empty();
    const Stmt whole = mutate(op->then_case);
    return ir::IfThenElse::make(op->condition, whole, reordering(op->else_case, true));
  }

  // A tail must know of every accumulator.
  Stmt visit(const ir::Block* op) override {
    const Stmt s = IRMutator::visit(op);
    valid &= accumulators_.empty();
    return s;
  }

  Stmt visit(const ir::Allocate* op) override {
    valid = false;
    return op;
  }

  Expr visit(const ir::Load* op) override {
    check_access(op->type, op->index, op->predicate);
    if (op->type.bits() == 32)
      valid &=
          op->name == stored_ && ir::equal(accumulators_.emplace(op->name, op).first->second, op);
    return op;
  }

  Stmt visit(const ir::Store* op) override {
    check_access(op->value.type(), op->index, op->predicate);
    const ir::ScopedValue stored(stored_, op->name);
    const Expr value = mutate(op->value);
    if (value.type().bits() == 32) {
      const auto sum = accumulators_.find(op->name);
      valid &=
          sum != accumulators_.end() && ir::equal(sum->second.as<ir::Load>()->index, op->index);
    }
    return ir::Store::make(op->name, value, op->index, op->param, op->predicate, op->alignment);
  }

  void check_access(Halide::Type type, const Expr& index, const Expr& predicate) {
    const auto* ramp = index.as<ir::Ramp>();
    valid &= ramp != nullptr && ir::is_const_one(predicate) &&
             (type.bits() == 16 || (type.bits() == 32 && ir::is_const(index)));
  }

  Expr visit(const ir::Call* op) override {
    if (op->is_intrinsic(ir::Call::widening_shift_left)) return mutate(ir::lower_intrinsic(op));
    // The rest of a mark says where to fetch.
    Index args = op->args;
    for (size_t i = 0; i < (is_prefetch_mark(op) ? 1 : args.size()); ++i) {
      valid &= args[i].type().bits() == op->type.bits() || args[i].type().is_scalar() ||
               args[i].as<ir::Broadcast>() != nullptr;
      args[i] = mutate(args[i]);
    }
    return ir::Call::make(op->type, op->name, args, op->call_type);
  }

  Expr visit(const ir::Select* op) override {
    valid &= op->type.bits() == 16 || op->condition.type().is_scalar() ||
             op->condition.as<ir::Broadcast>() != nullptr;
    return IRMutator::visit(op);
  }

  Expr visit(const ir::Reinterpret* op) override {
    valid &= op->type.bits() == op->value.type().bits();
    return IRMutator::visit(op);
  }

  Expr visit(const ir::Cast* op) override {
    const Halide::Type from = op->value.type();
    if (from.bits() == op->type.bits()) return IRMutator::visit(op);
    valid &= from.is_uint() && op->type.is_int_or_uint() && from.bits() + op->type.bits() == 48;
    if (!valid) return op;
    converts = true;
    const int half = from.lanes() / 2;
    const Expr value = mutate(op->value);
    if (from.bits() == 16) {
      const Expr pairs = reinterpret(Halide::UInt(32, half), value);
      return reinterpret(op->type, ir::Shuffle::make_concat({pairs & 0xffff, pairs >> 16}));
    }
    const Expr even = ir::Shuffle::make_slice(value, 0, 1, half),
               odd = ir::Shuffle::make_slice(value, half, 1, half);
    return reinterpret(op->type, (even & 0xffff) | (odd << 16));
  }

  std::set<std::string> names_;  // of vectors
  std::string stored_;
  std::map<std::string, Expr> accumulators_;  // the load of each
  bool in_mask_ = false;
};

class WorkInPairs : public ir::IRMutator {
  using IRMutator::visit;

  Stmt visit(const ir::For* op) override {
    EvenLanesFirst pairs;
    const Stmt body = pairs.mutate(op->body);
    if (!pairs.valid || !pairs.converts) return IRMutator::visit(op);
    return pairs.reordering(ir::For::make(op->name, op->min, op->extent, op->for_type,
                                          op->partition_policy, op->device_api, body),
                            false);
  }
};

}  // namespace

ir::Stmt work_in_pairs(const ir::Stmt& s, const PassInput&) { return WorkInPairs().mutate(s); }

}  // namespace halyard::internal
