// Gives each vector loop of a stage that streams a second form, which writes around the cache. The
// runtime picks one when it sees the kernel's plan.
#include "dsl/internal/cpu/passes.h"
#include "dsl/internal/cpu/passes/pointers.h"

namespace halyard::internal {
namespace {

using ir::Stmt;

using Halide::cast;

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

}  // namespace

ir::Stmt stream_stores(const ir::Stmt& s, const PassInput& kernel) {
  const Target& target = kernel.nest.target;
  std::set<std::string> buffers;
  for (const auto& [store, buffer] : kernel.outputs) {
    const bool in_place = kernel.nest.definition->spec(store.tensor).role == runtime::Role::inout;
    if (store.storage.streams && !in_place && target.arch == Arch::x86_64) buffers.insert(buffer);
  }
  return StreamStores(buffers, Target{target.arch, target.isa}.vector_bytes()).mutate(s);
}

}  // namespace halyard::internal
