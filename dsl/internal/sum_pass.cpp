#include "dsl/internal/numerics.h"
#include "dsl/internal/passes.h"

namespace halyard::internal {
namespace {

using Halide::cast;
using ir::Stmt;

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

// For one allocation of a sum's Func.
class BlockedSum : public ir::IRMutator {
 public:
  BlockedSum(const ir::Allocate& sums, const LongSum& sum)
      : sums_(sums), sum_(sum), period_(std::max(kTermsInBlock / sum.terms, 1)) {}

 private:
  using IRMutator::visit;

  Stmt visit(const ir::ProducerConsumer* op) override {
    if (!op->is_producer || op->name != sums_.name) return IRMutator::visit(op);
    const int before = blocked_;
    const Stmt body = mutate(op->body);
    if (blocked_ == before) return op;
    const Stmt finish = for_each_sum([&](const Expr& i) {
      return store_at(sums_.name, i, ir::strictify_float(low(i) + high(i)));
    });
    Stmt all = ir::Block::make({store_at(count_, 0, cast<int64_t>(0)), body,
                                ir::IfThenElse::make(count() >= period_, finish)});
    all = ir::Allocate::make(high_, sums_.type, sums_.memory_type, sums_.extents, ir::const_true(),
                             ir::Block::make(all, ir::Free::make(high_)));
    all = ir::Allocate::make(count_, Halide::Int(64), Halide::MemoryType::Stack, {1},
                             ir::const_true(), ir::Block::make(all, ir::Free::make(count_)));
    if (sum_.is_short.defined()) all = ir::IfThenElse::make(sum_.is_short, op->body, all);
    return ir::ProducerConsumer::make_produce(op->name, all);
  }

  Stmt visit(const ir::For* op) override {
    if (!op->name.starts_with(sums_.name + ".s1.")) return IRMutator::visit(op);
    // A block moves all of the sums, which is cheap only if each iteration adds to all.
    if (!sum_.loops.contains(op->name.substr(op->name.rfind('.') + 1))) return op;
    const int before = blocked_;
    const Stmt outer = IRMutator::visit(op);
    return blocked_++ > before ? outer : in_blocks(*op);
  }

  // Blocks follow the count of iterations, and so not the pieces that Halide cuts a loop into.
  Stmt in_blocks(const ir::For& loop) const {
    const Expr done = ir::Variable::make(Halide::Int(64), loop.name + ".done");
    const Expr block = loop_variable(loop.name + ".block"), ahead = cast<int>(done % period_);
    const Expr start = (block * period_) - ahead, first = max(start, 0), end = start + period_;
    const Stmt terms =
        ir::For::make(loop.name, loop.min + first, min(end, loop.extent) - first, loop.for_type,
                      loop.partition_policy, loop.device_api, loop.body);
    const Stmt clear = for_each_sum(
        [&](const Expr& i) { return store_at(high_, i, ir::make_zero(low(i).type())); });
    const Stmt carry = for_each_sum([&](const Expr& i) {
      const Expr a = ir::Variable::make(low(i).type(), high_ + ".a"),
                 b = ir::Variable::make(low(i).type(), high_ + ".b");
      const auto [sum, error] = two_sum(a, b);
      const Stmt both = ir::Block::make(store_at(high_, i, sum), store_at(sums_.name, i, error));
      return ir::LetStmt::make(as_loop(a), high(i), ir::LetStmt::make(as_loop(b), low(i), both));
    });
    const Stmt at_end = ir::Block::make(ir::IfThenElse::make(done + end == period_, clear), carry);
    const Expr extent = max(loop.extent, 0);
    const Stmt blocks =
        serial_loop(as_loop(block), 0, (ahead + extent + (period_ - 1)) / period_,
                    ir::Block::make(terms, ir::IfThenElse::make(end <= loop.extent, at_end)));
    return ir::LetStmt::make(as_loop(done), count(),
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

  Expr low(const Expr& i) const { return load_at(sums_.type, sums_.name, i); }
  Expr high(const Expr& i) const { return load_at(sums_.type, high_, i); }
  Expr count() const { return load_at(Halide::Int(64), count_, 0); }

  const ir::Allocate& sums_;
  const LongSum& sum_;
  int period_;  // in iterations
  std::string high_ = sums_.name + ".high", count_ = sums_.name + ".count";
  int blocked_ = 0;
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

}  // namespace

Stmt sum_in_blocks(const Stmt& s, const std::map<std::string, LongSum>& funcs) {
  return funcs.empty() ? s : SumInBlocks(funcs).mutate(s);
}

}  // namespace halyard::internal
