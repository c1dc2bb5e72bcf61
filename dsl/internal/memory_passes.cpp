// The passes that change how a kernel loads and stores.
#include <bit>

#include "dsl/internal/passes.h"
#include "dsl/internal/text.h"

namespace halyard::internal {
namespace {

using Halide::cast;
using ir::Stmt;

constexpr std::string_view kPrefetchMark = "halyard_prefetch.";
constexpr int kCacheLine = 64;

Expr pointer_to(const std::string& buffer) { return ir::Variable::make(Halide::Handle(), buffer); }
Expr address_of(const std::string& buffer) {
  return Halide::reinterpret<int64_t>(pointer_to(buffer));
}

class LowerPrefetches : public ir::IRMutator {
  using IRMutator::visit;

  // Halide has often given a name to the element that a mark holds.
  Expr visit(const ir::Let* op) override {
    const ir::ScopedBinding<Expr> binding(lets_, op->name, op->value);
    return IRMutator::visit(op);
  }

  Stmt visit(const ir::LetStmt* op) override {
    const ir::ScopedBinding<Expr> binding(lets_, op->name, op->value);
    return IRMutator::visit(op);
  }

  Expr visit(const ir::Call* op) override {
    if (!is_prefetch_mark(op)) return IRMutator::visit(op);
    const std::string buffer = op->name.substr(kPrefetchMark.size());
    if (!buffer.empty())
      return fetching(mutate(op->args[0]), buffer, op->args[2].type().element_of(), op->args[1], 0);
    const Expr* named = lets_.find(as_loop(op->args[1]));
    const auto* load = (named != nullptr ? *named : op->args[1]).as<ir::Load>();
    if (load == nullptr) return mutate(op->args[0]);
    return fetching(mutate(op->args[0]), load->name, load->type.element_of(), load->index,
                    as_constant(op->args[2]).value_or(0));
  }

  static Expr fetching(Expr result, const std::string& buffer, Halide::Type element,
                       const Expr& offset, int ahead) {
    const auto* ramp = offset.as<ir::Ramp>();
    const int stride =
        ramp != nullptr ? std::clamp(as_constant(ramp->stride).value_or(1), 1, 2) : 1;
    const Expr first = offset.type().is_scalar() ? offset
                       : ramp != nullptr         ? ramp->base
                                                 : ir::Shuffle::make_extract_element(offset, 0);

    for (int i = 0; i < offset.type().lanes() * stride; i += kCacheLine / element.bytes()) {
      const Expr fetch =
          ir::Call::make(element, ir::Call::prefetch,
                         {pointer_to(buffer), first + (ahead + i), 1, 1}, ir::Call::Intrinsic);
      result = ir::Call::make(result.type(), ir::Call::return_second, {fetch, result},
                              ir::Call::Intrinsic);
    }
    return result;
  }

  ir::Scope<Expr> lets_;
};

// Sends a loop's stores to the stack instead, if each iteration stores just after the one before.
class GatherStores : public ir::IRMutator {
 public:
  struct Run {
    const ir::Store* store;
    std::string stack;
    Expr base;  // in terms of the loop's variable
  };

  GatherStores(const std::set<std::string>& buffers, const std::string& loop, Expr slot)
      : buffers_(buffers), loop_(loop), slot_(std::move(slot)) {}

  std::vector<Run> runs;

 private:
  using IRMutator::visit;

  Stmt visit(const ir::For* op) override { return op; }
  Stmt visit(const ir::IfThenElse* op) override { return op; }

  Stmt visit(const ir::LetStmt* op) override {
    lets_.push_back(op);
    const Stmt body = mutate(op->body);
    lets_.pop_back();
    return ir::LetStmt::make(op->name, op->value, body);
  }

  Stmt visit(const ir::Store* op) override {
    if (!buffers_.contains(op->name) || !ir::is_const_one(op->predicate)) return op;
    Expr index = op->index;
    for (size_t i = lets_.size(); i-- > 0;)
      index = ir::substitute(lets_[i]->name, lets_[i]->value, index);
    const auto* ramp = index.as<ir::Ramp>();
    if (ramp == nullptr || !ir::is_const_one(ramp->stride)) return op;
    const Expr step = ir::substitute(loop_, loop_variable(loop_) + 1, ramp->base) - ramp->base;
    if (has_load(index) || !ir::can_prove(without_casts(step) == ramp->lanes)) return op;

    runs.push_back({op, ir::unique_name("gathered"), ramp->base});
    return ir::Store::make(runs.back().stack, op->value,
                           ir::Ramp::make(slot_ * ramp->lanes, 1, ramp->lanes), Halide::Parameter(),
                           op->predicate, ir::ModulusRemainder(ramp->lanes, 0));
  }

  // Indices are widened piece by piece, which hides from Halide that the pieces cancel.
  static Expr without_casts(const Expr& e) {
    const Expr plain = ir::lower_intrinsics(e);
    return rewrite(plain, [](const Expr& node) -> Expr {
      const auto* op = node.as<ir::Cast>();
      return op != nullptr && op->type == Halide::Int(64) ? in_int64(ir::simplify(op->value))
                                                          : node;
    });
  }

  const std::set<std::string>& buffers_;
  const std::string& loop_;
  Expr slot_;
  std::vector<const ir::LetStmt*> lets_;
};

class StreamStores : public ir::IRMutator {
 public:
  StreamStores(const std::set<std::string>& buffers, int vector_bytes)
      : buffers_(buffers), copy_(fmt::format("halyard_stream_{}", vector_bytes)) {}

 private:
  // Enough to repay the call, and few enough that loads and stores keep overlapping.
  static constexpr int kChunkBytes = 512;
  // On a shorter run than this, the call costs more than streaming saves.
  static constexpr int kLeastBytes = 256;

  using IRMutator::visit;

  Stmt visit(const ir::For* op) override {
    const Expr variable = loop_variable(op->name);
    const Expr chunk = loop_variable(op->name + ".chunk"),
               first = loop_variable(op->name + ".first"),
               count = loop_variable(op->name + ".count");
    GatherStores gather(buffers_, op->name, variable - first);
    Stmt s = gather.mutate(op->body);
    if (gather.runs.empty() || op->for_type != ir::ForType::Serial) return IRMutator::visit(op);

    const Halide::Type widest = gather.runs[0].store->value.type();
    const int step = widest.bytes() * widest.lanes(), iterations = std::max(kChunkBytes / step, 1);
    const auto loop = [&](const Expr& name, const Expr& min, const Expr& extent, const Stmt& body) {
      return ir::For::make(as_loop(name), min, extent, op->for_type, op->partition_policy,
                           op->device_api, body);
    };
    s = loop(variable, first, count, s);
    for (const auto& run : gather.runs) {
      const Halide::Type type = run.store->value.type();
      const Expr to = address_of(run.store->name) +
                      (cast<int64_t>(ir::substitute(op->name, first, run.base)) * type.bytes());
      const Expr bytes = cast<int64_t>(count * (type.lanes() * type.bytes()));
      const Expr copy =
          ir::Call::make(Halide::Int(32), copy_,
                         {Halide::reinterpret(Halide::Handle(), to), pointer_to(run.stack), bytes},
                         ir::Call::Extern);
      s = ir::Block::make(s, ir::Evaluate::make(copy));
    }
    for (const auto& run : gather.runs) {
      const Halide::Type type = run.store->value.type();
      s = ir::Allocate::make(run.stack, type.element_of(), Halide::MemoryType::Stack,
                             {iterations * type.lanes()}, ir::const_true(), s);
    }
    s = ir::LetStmt::make(as_loop(count), min(op->min + op->extent - first, iterations), s);
    s = ir::LetStmt::make(as_loop(first), op->min + (chunk * iterations), s);
    s = loop(chunk, 0, (op->extent + (iterations - 1)) / iterations, s);
    const Expr long_enough = op->extent >= (kLeastBytes + step - 1) / step;
    return ir::IfThenElse::make(is_streaming() && long_enough, s, op);
  }

  const std::set<std::string>& buffers_;
  std::string copy_;
};

class AliasBuffers : public ir::IRMutator {
 public:
  explicit AliasBuffers(const std::map<std::string, std::string>& aliases) : aliases_(aliases) {}

 private:
  using IRMutator::visit;

  Expr visit(const ir::Load* op) override {
    const auto alias = aliases_.find(op->name);
    if (alias == aliases_.end()) return IRMutator::visit(op);
    const int shift = std::countr_zero(static_cast<unsigned>(op->type.bytes()));
    const Expr distance = (address_of(op->name) - address_of(alias->second)) >> shift;
    return ir::Load::make(op->type, alias->second, moved(mutate(op->index), distance), op->image,
                          op->param, mutate(op->predicate), ir::ModulusRemainder());
  }

  // Two stores to one tensor have the same address already.
  Stmt visit(const ir::Store* op) override {
    const auto alias = aliases_.find(op->name);
    return ir::Store::make(alias != aliases_.end() ? alias->second : op->name, mutate(op->value),
                           mutate(op->index), op->param, mutate(op->predicate), op->alignment);
  }

  // A ramp must stay a ramp to be loaded as a vector.
  static Expr moved(const Expr& index, const Expr& distance) {
    const Halide::Type wide = Halide::Int(64, index.type().lanes());
    if (const auto* let = index.as<ir::Let>())
      return ir::Let::make(let->name, let->value, moved(let->body, distance));
    if (const auto* ramp = index.as<ir::Ramp>(); ramp != nullptr && ramp->base.type().is_scalar()) {
      return ir::Ramp::make(moved(ramp->base, distance), cast<int64_t>(ramp->stride), ramp->lanes);
    }
    return cast(wide, index) + distance;
  }

  const std::map<std::string, std::string>& aliases_;
};

class GuardLoads : public ir::IRMutator {
 public:
  explicit GuardLoads(const std::map<std::string, OptionalBuffer>& buffers) : buffers_(buffers) {}

 private:
  using IRMutator::visit;

  Expr visit(const ir::Load* op) override {
    Expr load = IRMutator::visit(op);
    const auto buffer = buffers_.find(op->name);
    if (buffer == buffers_.end()) return load;
    const auto& [present, absent] = buffer->second;
    const Expr otherwise =
        op->type.is_vector() ? ir::Broadcast::make(absent, op->type.lanes()) : absent;
    return ir::Call::make(op->type, ir::Call::if_then_else, {present, load, otherwise},
                          ir::Call::PureIntrinsic);
  }

  const std::map<std::string, OptionalBuffer>& buffers_;
};

class GuardSlidingLoops : public ir::IRMutator {
 public:
  explicit GuardSlidingLoops(const std::map<std::string, Expr>& conditions)
      : conditions_(conditions) {}

 private:
  using IRMutator::visit;

  Stmt visit(const ir::For* op) override {
    Stmt loop = IRMutator::visit(op);
    const auto condition = conditions_.find(op->name.substr(0, op->name.find_first_of(".$")));
    if (condition == conditions_.end() || op->name.find(".$n") == std::string::npos) return loop;
    return ir::IfThenElse::make(condition->second, loop);
  }

  const std::map<std::string, Expr>& conditions_;
};

class AssumeUnitStrides : public ir::IRMutator {
 public:
  explicit AssumeUnitStrides(const std::set<std::string>& strides) : strides_(strides) {}

  Expr assumed = ir::const_true();

 private:
  using IRMutator::visit;

  Stmt visit(const ir::LetStmt* op) override {
    if (!strides_.contains(op->name)) return IRMutator::visit(op);
    assumed = assumed && op->value == 1;
    return ir::LetStmt::make(op->name, 1, mutate(op->body));
  }

  const std::set<std::string>& strides_;
};

}  // namespace

Stmt with_unit_strides(const Stmt& s, const std::set<std::string>& strides) {
  if (strides.empty()) return s;
  AssumeUnitStrides assume(strides);
  const Stmt dense = ir::simplify(assume.mutate(s));
  return ir::IfThenElse::make(assume.assumed, dense, s);
}

Stmt guard_sliding_loops(const Stmt& s, const std::map<std::string, Expr>& conditions) {
  return GuardSlidingLoops(conditions).mutate(s);
}

Stmt guard_loads(const Stmt& s, const std::map<std::string, OptionalBuffer>& buffers) {
  return GuardLoads(buffers).mutate(s);
}

Expr mark_prefetch(const Expr& value, const Halide::Parameter& buffer, const Expr& offset) {
  return ir::Call::make(value.type(), std::string(kPrefetchMark) + buffer.name(),
                        {value, offset, ir::make_zero(buffer.type())}, ir::Call::PureExtern);
}

Expr mark_prefetch(const Expr& value, const Expr& element, int ahead) {
  return ir::Call::make(value.type(), std::string(kPrefetchMark), {value, element, ahead},
                        ir::Call::PureExtern);
}

bool is_prefetch_mark(const ir::Call* call) { return call->name.starts_with(kPrefetchMark); }

Stmt lower_prefetches(const Stmt& s) { return LowerPrefetches().mutate(s); }

Stmt stream_stores(const Stmt& s, const std::set<std::string>& buffers, int vector_bytes) {
  return StreamStores(buffers, vector_bytes).mutate(s);
}

Stmt alias_buffers(const Stmt& s, const std::map<std::string, std::string>& aliases) {
  return AliasBuffers(aliases).mutate(s);
}

}  // namespace halyard::internal
