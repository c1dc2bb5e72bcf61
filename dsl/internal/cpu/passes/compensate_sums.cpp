// A running sum of n terms loses up to n roundings. This moves each long sum into a second
// accumulator after every block of terms, and keeps what that addition rounds away.
#include "dsl/internal/codegen/numerics.h"
#include "dsl/internal/cpu/passes.h"

namespace halyard::internal {
namespace {

using Halide::cast;
using ir::Stmt;

struct LongSum {
  std::set<std::string> loops;  // the serial ones that it reduces over
  int terms = 1;                // in an iteration of the innermost of those
  Expr is_short;                // if this is defined and holds, the sum needs no blocks
};

bool reduces(const ir::For& loop, const std::string& func, const LongSum& sum) {
  return loop.name.starts_with(func + ".s1.") &&
         sum.loops.contains(loop.name.substr(loop.name.rfind('.') + 1));
}

Expr load_at(Halide::Type type, const std::string& buffer, const Expr& index) {
  const int lanes = index.type().lanes();
  return ir::Load::make(type.with_lanes(lanes), buffer, index, {}, {}, ir::const_true(lanes), {});
}

Stmt store_at(const std::string& buffer, const Expr& index, const Expr& value) {
  return ir::Store::make(buffer, value, index, {}, ir::const_true(index.type().lanes()), {});
}

Stmt serial_loop(const std::string& name, const Expr& min, const Expr& extent, const Stmt& body) {
  return ir::For::make(name, min, extent, ir::ForType::Serial, Halide::Partition::Never,
                       Halide::DeviceAPI::None, body);
}

// Turns a loop that adds terms to some sums into a statement that moves those sums into `high`, and
// leaves in their place what that addition has rounded away. To do so twice is harmless.
class Carry : public ir::IRMutator {
 public:
  Carry(const std::string& func, const LongSum& sum, const std::string& high)
      : func_(func), sum_(sum), high_(high) {}

  // Undefined if it depends on the term which sums it is added to.
  Stmt of(const Stmt& loop) {
    const Stmt carry = mutate(loop);
    return scatters_ ? Stmt() : carry;
  }

 private:
  using IRMutator::visit;

  bool varies(const Expr& e) const { return has_load(e) || ir::expr_uses_vars(e, varying_); }

  // Of a condition, what is about the sums and not about their terms.
  Expr steady_part(const Expr& condition) const {
    Expr part = ir::const_true(condition.type().lanes());
    for (const Expr& term : terms_of(condition)) {
      if (!varies(term)) part = ir::is_const_one(part) ? term : part && term;
    }
    return part;
  }

  Stmt visit(const ir::For* op) override {
    if (!reduces(*op, func_, sum_) && !varies(op->min) && !varies(op->extent))
      return IRMutator::visit(op);
    varying_.push(op->name);
    return mutate(op->body);
  }

  Stmt visit(const ir::LetStmt* op) override {
    if (varies(op->value)) varying_.push(op->name);
    const Stmt body = mutate(op->body);
    return ir::stmt_uses_var(body, op->name) ? ir::LetStmt::make(op->name, op->value, body) : body;
  }

  Stmt visit(const ir::IfThenElse* op) override {
    if (!varies(op->condition)) return IRMutator::visit(op);
    const Stmt then = ir::IfThenElse::make(steady_part(op->condition), mutate(op->then_case));
    return op->else_case.defined() ? ir::Block::make(then, mutate(op->else_case)) : then;
  }

  Stmt visit(const ir::Allocate* op) override { return mutate(op->body); }
  Stmt visit(const ir::ProducerConsumer* op) override {
    return op->is_producer ? nothing() : mutate(op->body);
  }
  Stmt visit(const ir::Free*) override { return nothing(); }
  Stmt visit(const ir::Evaluate*) override { return nothing(); }

  Stmt visit(const ir::Store* op) override {
    if (op->name != func_) return nothing();
    scatters_ = scatters_ || varies(op->index);
    const Halide::Type type = op->value.type();
    const Expr predicate = steady_part(op->predicate);
    const auto load = [&](const std::string& buffer) {
      return ir::Load::make(type, buffer, op->index, {}, {}, predicate, {});
    };
    const auto store = [&](const std::string& buffer, const Expr& value) {
      return ir::Store::make(buffer, value, op->index, {}, predicate, {});
    };
    const Expr a = ir::Variable::make(type, high_ + ".a"),
               b = ir::Variable::make(type, high_ + ".b");
    const auto [sum, error] = two_sum(a, b);
    const Stmt both = ir::Block::make(store(high_, sum), store(func_, error));
    return ir::LetStmt::make(as_loop(a), load(high_),
                             ir::LetStmt::make(as_loop(b), load(func_), both));
  }

  static Stmt nothing() { return ir::Evaluate::make(0); }

  const std::string& func_;
  const LongSum& sum_;
  const std::string& high_;
  ir::Scope<> varying_;
  bool scatters_ = false;
};

// Takes out the Frees of what was allocated further out, so that a statement can be copied.
class OuterFrees : public ir::IRMutator {
 public:
  std::vector<Stmt> frees;

 private:
  using IRMutator::visit;

  Stmt visit(const ir::Allocate* op) override {
    const ir::ScopedBinding<> inside(own_, op->name);
    return IRMutator::visit(op);
  }
  Stmt visit(const ir::Free* op) override {
    if (own_.contains(op->name)) return op;
    frees.emplace_back(op);
    return ir::Evaluate::make(0);
  }

  ir::Scope<> own_;
};

// For one allocation of a sum's Func.
class BlockedSum : public ir::IRMutator {
 public:
  BlockedSum(const ir::Allocate& sums, const LongSum& sum)
      : sums_(sums), sum_(sum), period_(std::max(kTermsInBlock / sum.terms, 1)) {}

 private:
  using IRMutator::visit;

  Stmt visit(const ir::ProducerConsumer* op) override {
    if (!op->is_producer || op->name != sums_.name) return IRMutator::visit(op);
    OuterFrees outer;
    const Stmt plain = outer.mutate(op->body), body = with_count(plain);
    if (body.same_as(plain)) return op;
    const Stmt clear = for_each_sum([&](const Expr& i) {
      return store_at(high_, i, ir::make_zero(sums_.type.with_lanes(i.type().lanes())));
    });
    const Stmt finish = for_each_sum([&](const Expr& i) {
      const Expr low = load_at(sums_.type, sums_.name, i), high = load_at(sums_.type, high_, i);
      return store_at(sums_.name, i, ir::strictify_float(low + high));
    });
    Stmt all =
        ir::Allocate::make(high_, sums_.type, sums_.memory_type, sums_.extents, ir::const_true(),
                           ir::Block::make({clear, body, finish, ir::Free::make(high_)}));
    if (sum_.is_short.defined()) all = ir::IfThenElse::make(sum_.is_short, plain, all);
    for (const Stmt& free : outer.frees) all = ir::Block::make(all, free);
    return ir::ProducerConsumer::make_produce(op->name, all);
  }

  Stmt visit(const ir::For* op) override {
    if (!op->name.starts_with(sums_.name + ".s1.")) return IRMutator::visit(op);
    if (reduces(*op, sums_.name, sum_)) {
      const ir::ScopedValue inside(reducing_, true);
      const Stmt outer = IRMutator::visit(op);
      return outer.same_as(op) ? in_blocks(op) : outer;
    }
    // Inside a reduction, a block would have to end for some of the sums and not for others.
    const Stmt body = reducing_ ? op->body : with_count(op->body);
    if (body.same_as(op->body)) return op;
    return ir::For::make(op->name, op->min, op->extent, op->for_type, op->partition_policy,
                         op->device_api, body);
  }

  // For a statement that has all the terms of its sums.
  Stmt with_count(const Stmt& s) {
    const ir::ScopedValue own(counts_, false);
    const ir::ScopedValue name(count_, count_ + ".count");
    Stmt body = mutate(s);
    if (!counts_) return body;
    return ir::Allocate::make(
        count_, Halide::Int(64), Halide::MemoryType::Stack, {1}, ir::const_true(),
        ir::Block::make({store_at(count_, 0, cast<int64_t>(0)), body, ir::Free::make(count_)}));
  }

  // Blocks follow the count of iterations, and so not the pieces that Halide cuts a loop into.
  Stmt in_blocks(const ir::For* loop) {
    const Stmt carry = Carry(sums_.name, sum_, high_).of(loop);
    if (!carry.defined()) return loop;
    counts_ = true;
    const Expr done = ir::Variable::make(Halide::Int(64), loop->name + ".done");
    const Expr block = loop_variable(loop->name + ".block"), ahead = cast<int>(done % period_);
    const Expr start = (block * period_) - ahead, first = max(start, 0), end = start + period_;
    const Stmt terms =
        ir::For::make(loop->name, loop->min + first, min(end, loop->extent) - first, loop->for_type,
                      loop->partition_policy, loop->device_api, loop->body);
    const Expr extent = max(loop->extent, 0);
    const Stmt blocks =
        serial_loop(as_loop(block), 0, (ahead + extent + (period_ - 1)) / period_,
                    ir::Block::make(terms, ir::IfThenElse::make(end <= loop->extent, carry)));
    return ir::LetStmt::make(as_loop(done), load_at(Halide::Int(64), count_, 0),
                             ir::Block::make(blocks, store_at(count_, 0, done + extent)));
  }

  // A few sums are one vector, so that they can stay in registers.
  Stmt for_each_sum(const std::function<Stmt(const Expr& index)>& f) const {
    constexpr int kFew = 256, kLanes = 16;
    if (const int few = sums_.constant_allocation_size(); few > 0 && few <= kFew)
      return f(few > 1 ? ir::Ramp::make(0, 1, few) : 0);
    Expr size = 1;
    for (const Expr& extent : sums_.extents) size *= extent;
    const Expr i = loop_variable(high_ + ".i");
    return ir::Block::make(
        serial_loop(as_loop(i), 0, size / kLanes, f(ir::Ramp::make(i * kLanes, 1, kLanes))),
        serial_loop(as_loop(i), size / kLanes * kLanes, size % kLanes, f(i)));
  }

  const ir::Allocate& sums_;
  const LongSum& sum_;
  int period_;  // in iterations
  std::string high_ = sums_.name + ".high", count_ = sums_.name;
  bool reducing_ = false, counts_ = false;
};

class SumInBlocks : public ir::IRMutator {
 public:
  explicit SumInBlocks(const std::map<std::string, LongSum>& funcs) : funcs_(funcs) {}

 private:
  using IRMutator::visit;

  Stmt visit(const ir::Allocate* op) override {
    const Stmt inside = IRMutator::visit(op);
    const auto sum = funcs_.find(op->name);
    return sum != funcs_.end() ? BlockedSum(*op, sum->second).mutate(inside) : inside;
  }

  const std::map<std::string, LongSum>& funcs_;
};

std::map<std::string, LongSum> long_sums(const Nest& nest, const Buffers& buffers) {
  std::map<std::string, LongSum> sums;
  for (const Stage& stage : nest.stages) {
    if (!stage.is_long_sum() || nest.group(stage).size() > 1) continue;
    LongSum& sum = sums[func_name(stage)];
    Expr count = Halide::cast<int64_t>(1);
    for (const Level& level : stage.levels) {
      if (!level.reduces) continue;
      // A strided kernel unrolls nothing.
      const bool unrolled =
          level.kind == Level::Kind::unrolled && !nest.definition->variant.strided;
      sum.terms = unrolled ? sum.terms * as_constant(level.extent).value_or(1) : 1;
      sum.loops.insert(level.name);
      count *= min(level.extent, 2 * kTermsInBlock + 1);
    }
    const auto is_argument = [&](const std::string& name) { return buffers.is_argument(name); };
    count = buffers.bind_symbols(without_hints(count));
    if (reads_in(count).empty() && std::ranges::all_of(loops_in(count), is_argument))
      sum.is_short = count <= 2 * kTermsInBlock;
  }
  return sums;
}

}  // namespace

ir::Stmt compensate_sums(const ir::Stmt& s, const PassInput& kernel) {
  const auto sums = long_sums(kernel.nest, kernel.buffers);
  return sums.empty() ? s : SumInBlocks(sums).mutate(s);
}

}  // namespace halyard::internal
