// Replaces the loops over a tile's panels, rows and columns with a call of the microkernel that
// tensorize_quantized() has chosen for the stage.
#include "dsl/internal/cpu/microkernel.h"
#include "dsl/internal/cpu/passes.h"
#include "dsl/internal/cpu/passes/pointers.h"

namespace halyard::internal {
namespace {

class CallQuantized : public ir::IRMutator {
 public:
  CallQuantized(const Stage& sum, const QuantizedCall& call)
      : buffer_(func_name(sum)), call_(call) {}

 private:
  using IRMutator::visit;

  bool is_loop(const std::string& name, const std::string& axis) const {
    return name.starts_with(buffer_ + ".s1.") &&
           (name.ends_with("." + axis) || name.ends_with("." + axis + ".rebased"));
  }

  // The addresses are those of the loops' first iteration. Halide has removed any that runs once.
  ir::Stmt visit(const ir::For* op) override {
    if (!is_loop(op->name, "panel") && !is_loop(op->name, "row") && !is_loop(op->name, "col"))
      return IRMutator::visit(op);
    std::map<std::string, Expr> lets;
    const auto resolved = [&](const Expr& e) {
      return ir::substitute_in_all_lets(ir::substitute(lets, e));
    };
    const ir::For* panels = is_loop(op->name, "panel") ? op : nullptr;
    ir::Stmt s = op;
    while (s.as<ir::Store>() == nullptr) {
      if (const auto* let = s.as<ir::LetStmt>()) {
        lets[let->name] = resolved(let->value), s = let->body;
      } else if (const auto* loop = s.as<ir::For>()) {
        if (loop != panels) lets[loop->name] = resolved(loop->min);
        s = loop->body;
      } else {
        fail("the tile of {} has a test in it", buffer_);
      }
    }
    return make_call(resolved(s.as<ir::Store>()->index), resolved(s.as<ir::Store>()->value),
                     panels);
  }

  ir::Stmt visit(const ir::LetStmt* op) override {
    const ir::ScopedBinding<Expr> binding(outer_lets_, op->name, op->value);
    return IRMutator::visit(op);
  }

  ir::Stmt make_call(const Expr& index, const Expr& value, const ir::For* panels) const {
    Index given;
    for_each_node(value, [&](const Expr& node) {
      if (const auto* call = node.as<ir::Call>();
          call != nullptr && call->name == kQuantizedProduct)
        given = call->args;
    });
    Index elements = {
        ir::Load::make(Halide::Float(32), buffer_, index, {}, {}, ir::const_true(), {})};
    for (size_t i = 1; i < call_.layouts.size(); ++i)
      elements.push_back(named(given[kSizes + i - 1]));
    const auto index_in = [&](const Expr& element, int panel) {
      const Expr& at = element.as<ir::Load>()->index;
      return Halide::cast<int64_t>(
          panels != nullptr ? ir::substitute(panels->name, panels->min + panel, at) : at);
    };

    // The fields of a runtime::QuantizedProduct.
    Index words;
    for (const Expr& element : elements)
      words.push_back(address_of(element.as<ir::Load>()->name) +
                      (index_in(element, 0) * element.type().bytes()));
    words.resize(kPointers, 0);
    words.insert(words.end(), given.begin(), given.begin() + kSizes);
    words.push_back(panels != nullptr ? panels->extent : 1);
    for (int i = 0; i < 3; ++i)
      words.push_back((index_in(elements[i], 1) - index_in(elements[i], 0)) *
                      elements[i].type().bytes() / 4);
    for (Expr& word : words) word = Halide::cast<int64_t>(word);
    const Expr product =
        ir::Call::make(Halide::Handle(), ir::Call::make_struct, words, ir::Call::Intrinsic);
    return ir::Evaluate::make(ir::Call::make(Halide::Int(32), microkernel_name(call_.microkernel),
                                             {product}, ir::Call::Extern));
  }

  Expr named(const Expr& e) const {
    const Expr* value = outer_lets_.find(as_loop(e));
    return value != nullptr ? named(*value) : e;
  }

  static constexpr int kSizes = 3, kPointers = 6;
  std::string buffer_;
  const QuantizedCall& call_;
  ir::Scope<Expr> outer_lets_;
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
