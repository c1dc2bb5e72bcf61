// A store that uses finite_or_sum() has a second update, which repairs its NaNs. This runs that
// update only if the first has stored a NaN, and ends each sum once it is NaN itself.
#include "dsl/internal/cpu/passes.h"

namespace halyard::internal {
namespace {

using ir::Stmt;

Expr load_all(Halide::Type type, const std::string& buffer) {
  const int lanes = type.lanes();
  return ir::Load::make(type, buffer, lanes > 1 ? ir::Ramp::make(0, 1, lanes) : 0, {}, {},
                        ir::const_true(lanes), {});
}

Stmt store_all(const std::string& buffer, const Expr& value) {
  const Expr load = load_all(value.type(), buffer);
  return ir::Store::make(buffer, value, load.as<ir::Load>()->index, {},
                         ir::const_true(value.type().lanes()), {});
}

Stmt with_zeros(Halide::Type type, const std::string& buffer, const Stmt& body) {
  return ir::Allocate::make(
      buffer, type.element_of(), Halide::MemoryType::Stack, {type.lanes()}, ir::const_true(),
      ir::Block::make({store_all(buffer, ir::make_zero(type)), body, ir::Free::make(buffer)}));
}

// For the statement that produces one output.
class GuardRepair : public ir::IRMutator {
 public:
  GuardRepair(const std::string& output, DType dtype)
      : output_(output),
        bits_(Halide::UInt(8 * runtime::bytes_of(dtype))),
        infinity_(dtype == f32   ? 0x7f800000
                  : dtype == f16 ? 0x7c00
                                 : 0x7f80) {}

  Stmt guard(const Stmt& s) { return with_zeros(Halide::Int(32), flag_, mutate(s)); }

 private:
  using IRMutator::visit;

  // One thread's work keeps the largest magnitude that it has stored, in a vector.
  Stmt watch(const Stmt& s) {
    const ir::ScopedValue own(lanes_, 0);
    const ir::ScopedValue inside(watching_, true);
    Stmt body = mutate(s);
    if (lanes_ == 0) return body;
    Expr largest = load_all(bits_.with_lanes(lanes_), largest_);
    if (lanes_ > 1) largest = ir::VectorReduce::make(ir::VectorReduce::Max, largest, 1);
    const Stmt report =
        ir::IfThenElse::make(largest > ir::make_const(bits_, infinity_), store_all(flag_, 1));
    return with_zeros(bits_.with_lanes(lanes_), largest_, ir::Block::make(body, report));
  }

  Stmt visit(const ir::For* op) override {
    if (op->name.starts_with(output_ + ".s2.") && !repairing_) {
      const ir::ScopedValue inside(repairing_, true);
      return ir::IfThenElse::make(load_all(Halide::Int(32), flag_) != 0, IRMutator::visit(op));
    }
    if (!watching_ && !repairing_) return watch(op);
    Stmt body;
    if (op->name.starts_with(kFallbackPrefix)) {
      const Expr sum = load_all(Halide::Float(32), op->name.substr(0, op->name.find('.')));
      body = ir::IfThenElse::make(!is_nan(sum), mutate(op->body));
    } else {
      body = op->is_parallel() ? watch(op->body) : mutate(op->body);
    }
    return ir::For::make(op->name, op->min, op->extent, op->for_type, op->partition_policy,
                         op->device_api, body);
  }

  Stmt visit(const ir::Store* op) override {
    if (op->name != output_ || repairing_) return op;
    if (!watching_) return watch(op);
    const Halide::Type type = bits_.with_lanes(op->value.type().lanes());
    lanes_ = std::max(lanes_, type.lanes());
    const Expr value = ir::Variable::make(op->value.type(), ir::unique_name("stored"));
    Expr size = reinterpret(type, value) & ir::make_const(type, (1U << (type.bits() - 1)) - 1);
    if (!ir::is_const_one(op->predicate)) size = select(op->predicate, size, ir::make_zero(type));
    const Stmt store =
        ir::Store::make(op->name, value, op->index, op->param, op->predicate, op->alignment);
    const Stmt note = store_all(largest_, max(load_all(type, largest_), size));
    return ir::LetStmt::make(as_loop(value), op->value, ir::Block::make(store, note));
  }

  const std::string output_, flag_ = output_ + ".has_nan", largest_ = output_ + ".largest";
  const Halide::Type bits_;
  const int infinity_;
  int lanes_ = 0;
  bool watching_ = false, repairing_ = false;
};

class SkipNeedlessRepairs : public ir::IRMutator {
 public:
  explicit SkipNeedlessRepairs(const std::map<std::string, DType>& outputs) : outputs_(outputs) {}

 private:
  using IRMutator::visit;

  Stmt visit(const ir::ProducerConsumer* op) override {
    const auto output = outputs_.find(op->name);
    if (!op->is_producer || output == outputs_.end()) return IRMutator::visit(op);
    return ir::ProducerConsumer::make_produce(
        op->name, GuardRepair(op->name, output->second).guard(op->body));
  }

  const std::map<std::string, DType>& outputs_;
};

}  // namespace

ir::Stmt skip_needless_repairs(const ir::Stmt& s, const PassInput& kernel) {
  std::map<std::string, DType> outputs;
  for (const auto& [store, buffer] : kernel.outputs) {
    if (has_fallback_sum(store.value()))
      outputs.emplace(buffer, kernel.nest.definition->operands[store.tensor].dtype);
  }
  return outputs.empty() ? s : SkipNeedlessRepairs(outputs).mutate(s);
}

}  // namespace halyard::internal
