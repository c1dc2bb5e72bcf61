// Halide tells LLVM that different buffers never overlap. This reaches each buffer that may be in
// place through the output's, so that their accesses keep their order.
#include <bit>

#include "dsl/internal/cpu/passes.h"
#include "dsl/internal/cpu/passes/pointers.h"

namespace halyard::internal {
namespace {

using ir::Stmt;

using Halide::cast;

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

}  // namespace

ir::Stmt alias_buffers(const ir::Stmt& s, const PassInput& kernel) {
  std::map<int, std::string> first_store;
  std::map<std::string, std::string> aliases;
  for (const auto& [store, buffer] : kernel.outputs) {
    const std::string& first = first_store.emplace(store.tensor, buffer).first->second;
    if (buffer != first) aliases[buffer] = first;
    if (const int input = kernel.nest.definition->aliased_input(store.tensor); input >= 0)
      aliases[kernel.buffers.input(input).name()] = first;
  }
  return AliasBuffers(aliases).mutate(s);
}

}  // namespace halyard::internal
