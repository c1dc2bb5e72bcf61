// Replaces the loops over a tile's rows and columns with a call of the microkernel that
// tensorize_quantized() has chosen for the stage.
#include "dsl/internal/cpu/microkernel.h"
#include "dsl/internal/cpu/passes.h"
#include "dsl/internal/cpu/passes/pointers.h"

namespace halyard::internal {
namespace {

class CallQuantized : public ir::IRMutator {
 public:
  explicit CallQuantized(const Stage& sum, const QuantizedCall& call)
      : buffer_(func_name(sum)), function_(microkernel_name(call.microkernel)), sum_(sum) {}

 private:
  using IRMutator::visit;

  bool is_tile_loop(const std::string& loop) const {
    const auto is_it = [&](const Axis& axis) { return loop.ends_with("." + axis.name) || loop.ends_with("." + axis.name + ".rebased"); };
    return loop.starts_with(buffer_ + ".s0.") && std::any_of(sum_.axes.end() - 2, sum_.axes.end(), is_it);
  }

  // The first iteration has the addresses.
  ir::Stmt visit(const ir::For* op) override {
    if (!is_tile_loop(op->name)) return IRMutator::visit(op);
    return ir::IfThenElse::make(op->extent > 0, mutate(ir::LetStmt::make(op->name, op->min, op->body)));
  }

  ir::Stmt visit(const ir::LetStmt* op) override {
    const ir::ScopedBinding<Expr> binding(lets_, op->name, op->value);
    return IRMutator::visit(op);
  }

  ir::Stmt visit(const ir::Store* op) override {
    if (op->name != buffer_) return op;
    const Expr value = ir::substitute_in_all_lets(op->value);
    const Index& given = value.as<ir::Call>()->args;
    // The fields of a runtime::QuantizedProduct.
    Index words = {address(op->name, op->index, op->value.type())};
    for (size_t i = kSizes; i < given.size(); ++i) words.push_back(address(given[i]));
    words.resize(6, 0);
    words.insert(words.end(), given.begin(), given.begin() + kSizes);
    for (Expr& word : words) word = Halide::cast<int64_t>(word);
    const Expr product = ir::Call::make(Halide::Handle(), ir::Call::make_struct, words, ir::Call::Intrinsic);
    return ir::Evaluate::make(ir::Call::make(Halide::Int(32), function_, {product}, ir::Call::Extern));
  }

  Expr address(const Expr& element) const {
    if (const Expr* named = lets_.find(as_loop(element))) return address(*named);
    const auto* load = element.as<ir::Load>();
    return address(load->name, load->index, load->type);
  }

  static Expr address(const std::string& buffer, const Expr& index, Halide::Type type) {
    return Halide::reinterpret<int64_t>(pointer_to(buffer)) + (Halide::cast<int64_t>(index) * type.bytes());
  }

  static constexpr int kSizes = 3;
  std::string buffer_, function_;
  const Stage& sum_;
  ir::Scope<Expr> lets_;
};

}  // namespace

ir::Stmt call_quantized(const ir::Stmt& s, const PassInput& kernel) {
  ir::Stmt result = s;
  for (const Stage& stage : kernel.nest.stages) {
    if (stage.quantized) result = CallQuantized(stage, *stage.quantized).mutate(result);
  }
  return result;
}

}  // namespace halyard::internal
