// A loop's last iteration is a masked statement, which costs as much as a whole one however few of
// its lanes are live. This takes it out of the loop, and cuts it into the CPU's own vectors, of
// which it skips those that are empty. In a task's own arrays it needs no masks: LLVM would keep
// such an array in memory, and a load must wait for a masked store to retire.
#include "dsl/internal/cpu/passes.h"

namespace halyard::internal {
namespace {

using ir::Stmt;

// Some adjacent lanes of a statement in which no lane meets another.
class SliceLanes : public ir::IRMutator {
 public:
  SliceLanes(int all, int first, int count) : all_(all), first_(first), count_(count) {}

  bool valid = true;

  using IRMutator::mutate;
  Expr mutate(const Expr& e) override {
    if (!e.defined() || e.type().is_scalar()) {
      valid &= !e.defined() || !has_node(e, [](const Expr& x) { return x.type().is_vector(); });
      return e;
    }
    valid &= e.type().lanes() == all_ && e.as<ir::Shuffle>() == nullptr &&
             e.as<ir::VectorReduce>() == nullptr;
    return valid ? IRMutator::mutate(e) : narrowed(e);
  }

  Stmt mutate(const Stmt& s) override {
    valid &= s.as<ir::LetStmt>() != nullptr || s.as<ir::Block>() != nullptr ||
             (s.as<ir::Store>() != nullptr && s.as<ir::Store>()->value.type().lanes() == all_);
    return valid ? IRMutator::mutate(s) : s;
  }

 private:
  using IRMutator::visit;

  Halide::Type narrowed(Halide::Type type) const { return type.with_lanes(count_); }
  // Once the statement is known not to be valid, this only has to have the right type.
  Expr narrowed(const Expr& e) const {
    return e.type().lanes() == all_ ? ir::Shuffle::make_slice(e, first_, 1, count_) : e;
  }

  Expr visit(const ir::Ramp* op) override {
    valid &= op->lanes == all_;
    return valid ? ir::Ramp::make(op->base + (op->stride * first_), op->stride, count_)
                 : narrowed(op);
  }
  Expr visit(const ir::Broadcast* op) override {
    valid &= op->lanes == all_;
    return valid ? ir::Broadcast::make(mutate(op->value), count_) : narrowed(op);
  }
  Expr visit(const ir::Variable* op) override {
    return own_.contains(op->name) ? ir::Variable::make(narrowed(op->type), op->name)
                                   : narrowed(op);
  }
  Expr visit(const ir::Let* op) override { return with_let(op); }
  Stmt visit(const ir::LetStmt* op) override { return with_let(op); }
  template <class Let>
  decltype(Let::body) with_let(const Let* op) {
    const Expr value = mutate(op->value);
    const ir::ScopedBinding<> binding(own_, op->name);
    return Let::make(op->name, value, mutate(op->body));
  }
  Expr visit(const ir::Cast* op) override {
    return ir::Cast::make(narrowed(op->type), mutate(op->value));
  }
  Expr visit(const ir::Reinterpret* op) override {
    valid &= op->value.type().lanes() == all_;
    return valid ? ir::Reinterpret::make(narrowed(op->type), mutate(op->value)) : narrowed(op);
  }
  Expr visit(const ir::Load* op) override {
    return ir::Load::make(narrowed(op->type), op->name, mutate(op->index), op->image, op->param,
                          mutate(op->predicate), {});
  }
  Stmt visit(const ir::Store* op) override {
    return ir::Store::make(op->name, mutate(op->value), mutate(op->index), op->param,
                           mutate(op->predicate), {});
  }
  Expr visit(const ir::Call* op) override {
    // On a short row, finding what to fetch would cost more than all the rest.
    if (is_prefetch_mark(op)) return mutate(op->args[0]);
    Index args;
    for (const Expr& arg : op->args) args.push_back(mutate(arg));
    return ir::Call::make(narrowed(op->type), op->name, args, op->call_type);
  }

  int all_, first_, count_;
  ir::Scope<> own_;
};

// Makes each masked access to a vector of these arrays a whole one, if its first lane is live. That
// may reach a vector past the array's end.
class Unmask : public ir::IRMutator {
 public:
  Unmask(const ir::Scope<>& arrays, std::set<std::string>& padded)
      : arrays_(arrays), padded_(padded) {}

 private:
  using IRMutator::visit;

  bool applies(const std::string& array, const Expr& index, const Expr& mask) {
    const auto* ramp = index.as<ir::Ramp>();
    if (ramp == nullptr || !ir::is_const_one(ramp->stride) || !arrays_.contains(array) ||
        ir::is_const_one(mask))
      return false;
    padded_.insert(array);
    return true;
  }

  static Expr load_all(Halide::Type type, const std::string& array, const Expr& index) {
    return ir::Load::make(type, array, index, {}, {}, ir::const_true(type.lanes()), {});
  }

  Expr visit(const ir::Load* op) override {
    if (!applies(op->name, op->index, op->predicate)) return IRMutator::visit(op);
    // What the other lanes hold might be slow to compute with.
    return ir::Select::make(op->predicate, load_all(op->type, op->name, op->index),
                            ir::make_zero(op->type));
  }

  Stmt visit(const ir::Store* op) override {
    if (!applies(op->name, op->index, op->predicate)) return IRMutator::visit(op);
    const Halide::Type type = op->value.type();
    const Expr blended =
        ir::Select::make(op->predicate, mutate(op->value), load_all(type, op->name, op->index));
    return ir::Store::make(op->name, blended, op->index, {}, ir::const_true(type.lanes()), {});
  }

  const ir::Scope<>& arrays_;
  std::set<std::string>& padded_;
};

// The stores of a statement that is only lets and stores, with the lets put into them.
std::vector<Stmt> stores_in(const Stmt& s) {
  if (const auto* block = s.as<ir::Block>()) {
    std::vector<Stmt> first = stores_in(block->first), rest = stores_in(block->rest);
    if (first.empty() || rest.empty()) return {};
    first.insert(first.end(), rest.begin(), rest.end());
    return first;
  }
  const auto* let = s.as<ir::LetStmt>();
  if (let == nullptr) return s.as<ir::Store>() != nullptr ? std::vector{s} : std::vector<Stmt>{};
  std::vector<Stmt> stores = stores_in(let->body);
  for (Stmt& store : stores) store = ir::graph_substitute(let->name, let->value, store);
  return stores;
}

// Whether a mask is of the form ramp < bound, so that its live lanes come first.
bool is_prefix(const Expr& mask) {
  const auto rises = [](const auto* less) {
    if (less == nullptr || less->b.template as<ir::Broadcast>() == nullptr) return false;
    const auto* cast = less->a.template as<ir::Cast>();
    const auto* ramp = (cast != nullptr ? cast->value : less->a).template as<ir::Ramp>();
    return ramp != nullptr && ramp->base.type().is_scalar() && ir::is_positive_const(ramp->stride);
  };
  return !has_load(mask) && (rises(mask.as<ir::LT>()) || rises(mask.as<ir::LE>()));
}

class ShortenTails : public ir::IRMutator {
 public:
  explicit ShortenTails(int vector_bytes) : vector_bytes_(vector_bytes) {}

 private:
  using IRMutator::visit;

  // Whether no load has a narrower mask than the stores.
  static bool has_one_mask(const std::vector<Stmt>& stores) {
    return std::ranges::none_of(stores, [](const Stmt& s) {
      const auto* store = s.as<ir::Store>();
      return has_node(store->value, [&](const Expr& e) {
        const auto* load = e.as<ir::Load>();
        return load != nullptr && !ir::is_const_one(load->predicate) && !is_prefix(load->predicate);
      });
    });
  }

  Stmt visit(const ir::Allocate* op) override {
    const ir::ScopedBinding<> own(in_task_, own_arrays_, op->name);
    const Stmt body = mutate(op->body);
    const int padding = padded_.contains(op->name) ? vector_bytes_ / op->type.bytes() : 0;
    return ir::Allocate::make(op->name, op->type, op->memory_type, op->extents, op->condition, body,
                              op->new_expr, op->free_function, std::max(op->padding, padding));
  }

  // The stores of a tail, which all have one mask.
  static std::vector<Stmt> as_tail(const Stmt& s) {
    std::vector<Stmt> stores = s.defined() ? stores_in(s) : std::vector<Stmt>{};
    const auto mask = [](const Stmt& store) { return store.as<ir::Store>()->predicate; };
    const auto is_alike = [&](const Stmt& store) {
      return ir::graph_equal(mask(store), mask(stores[0]));
    };
    if (stores.empty() || !is_prefix(mask(stores[0])) || !std::ranges::all_of(stores, is_alike))
      return {};
    return stores;
  }

  Stmt in_pieces(const Stmt& tail, const std::vector<Stmt>& stores) {
    const Expr mask = stores[0].as<ir::Store>()->predicate;
    int widest = 1;
    for (const Stmt& store : stores) {
      const Expr value = store.as<ir::Store>()->value;
      const auto is_float = [](const Expr& e) { return e.type().is_float(); };
      widest = std::max({widest, value.type().bytes(), has_node(value, is_float) ? 4 : 1});
    }
    const int all = mask.type().lanes(), count = std::min(vector_bytes_ / widest, all);
    if (all % count != 0) return tail;
    Stmt result;
    for (int first = all - count; first >= 0; first -= count) {
      SliceLanes slice(all, first, count);
      Stmt piece = slice.mutate(tail);
      if (!slice.valid) return tail;
      if (has_one_mask(stores)) piece = Unmask(own_arrays_, padded_).mutate(piece);
      result = result.defined() ? ir::Block::make(piece, result) : piece;
      result = ir::IfThenElse::make(ir::extract_lane(mask, first), result);
    }
    return result;
  }

  Stmt visit(const ir::IfThenElse* op) override {
    const std::vector<Stmt> stores = as_tail(op->else_case);
    if (stores.empty()) return IRMutator::visit(op);
    return ir::IfThenElse::make(op->condition, op->then_case, in_pieces(op->else_case, stores));
  }

  static bool tests_last_lane(const Expr& condition, const Stmt& store) {
    const Expr mask = store.as<ir::Store>()->predicate;
    return ir::equal(ir::simplify(condition),
                     ir::simplify(ir::extract_lane(mask, mask.type().lanes() - 1)));
  }

  // Halide splits no loop of a reduction. From the others it splits the last iteration, and may
  // keep the test there.
  Stmt visit(const ir::For* op) override {
    const ir::ScopedValue task(in_task_, in_task_ || op->for_type == ir::ForType::Parallel);
    const auto loop = [&](const Expr& min, const Expr& extent, const Stmt& body) {
      return ir::For::make(op->name, min, extent, op->for_type, op->partition_policy,
                           op->device_api, body);
    };
    const bool is_last = op->name.ends_with(".rebased");
    if (const std::vector<Stmt> stores = as_tail(is_last ? op->body : Stmt()); !stores.empty())
      return loop(op->min, op->extent, in_pieces(op->body, stores));
    const auto* test = op->body.as<ir::IfThenElse>();
    if (test == nullptr || op->for_type != ir::ForType::Serial || has_load(test->condition))
      return IRMutator::visit(op);
    const std::vector<Stmt> stores = as_tail(test->else_case);
    if (stores.empty()) return IRMutator::visit(op);
    if (is_last && tests_last_lane(test->condition, stores[0]))
      return loop(op->min, op->extent, in_pieces(test->else_case, stores));
    const ir::Interval whole = ir::solve_for_inner_interval(test->condition, op->name),
                       at_most = ir::solve_for_outer_interval(test->condition, op->name);
    if (whole.has_lower_bound() || !whole.has_upper_bound() || !at_most.has_upper_bound() ||
        !ir::can_prove(whole.max == at_most.max))
      return IRMutator::visit(op);
    const Expr count = loop_variable(op->name + ".whole");
    return ir::LetStmt::make(
        as_loop(count), ir::simplify(max(min(whole.max + 1 - op->min, op->extent), 0)),
        ir::Block::make(
            ir::IfThenElse::make(count > 0, loop(op->min, count, test->then_case)),
            loop(op->min + count, op->extent - count, in_pieces(test->else_case, stores))));
  }

  int vector_bytes_;
  bool in_task_ = false;
  ir::Scope<> own_arrays_;
  std::set<std::string> padded_;
};

}  // namespace

ir::Stmt shorten_tails(const ir::Stmt& s, const PassInput& kernel) {
  const Target& target = kernel.nest.target;
  return ShortenTails(Target{target.arch, target.isa}.vector_bytes()).mutate(s);
}

}  // namespace halyard::internal
