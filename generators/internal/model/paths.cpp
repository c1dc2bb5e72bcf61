#include "generators/internal/model/paths.h"

namespace halyard::graph::internal {
namespace {

using runtime::Id;
using runtime::Opcode;

class Unknowns {
 public:
  explicit Unknowns(const runtime::Call& call) : call_(call), nodes_(call.signature.nodes.items) {}

  bool affect(Id id) const {
    const runtime::Node& node = nodes_[id];
    if (node.opcode == Opcode::constant || node.opcode == Opcode::symbol)
      return node.opcode == Opcode::symbol && symbols.contains(node.a);
    return std::ranges::any_of(std::array{node.a, node.b, node.c}, [&](Id operand) {
      return operand != runtime::kNone && affect(operand);
    });
  }

  // Whether a condition may come out like this.
  bool allow(Id id, bool truth) const {
    const runtime::Node& node = nodes_[id];
    if (node.opcode != Opcode::both && node.opcode != Opcode::either)
      return affect(id) || (call_.evaluate(id) != 0) == truth;
    return (node.opcode == Opcode::both) == truth ? allow(node.a, truth) && allow(node.b, truth)
                                                  : allow(node.a, truth) || allow(node.b, truth);
  }

  // Of a chain of selects.
  std::set<int> values_of(Id id) const {
    const runtime::Node& node = nodes_[id];
    if (node.opcode != Opcode::select) return {static_cast<int>(call_.evaluate(id))};
    std::set<int> values = allow(node.a, true) ? values_of(node.b) : std::set<int>();
    if (allow(node.a, false)) values.merge(values_of(node.c));
    return values;
  }

  std::set<Id> symbols;

 private:
  const runtime::Call& call_;
  std::span<const runtime::Node> nodes_;
};

}  // namespace

std::set<runtime::Key> possible_keys(const Lowered::Step& step, const runtime::Call& example,
                                     const std::set<int>& sized) {
  const runtime::Signature& signature = example.signature;
  Unknowns unknown(example);
  bool may_be_strided = false;
  for (const runtime::ParamSpec& param : signature.params) {
    if (sized.contains(param.field)) unknown.symbols.insert(param.symbol);
  }
  for (const auto& [tensor, placed] : step.operands) {
    const runtime::TensorSpec& spec = signature.tensors[tensor];
    const Dims dims = placed.layout.dims();
    may_be_strided |= needs_strided_kernel(signature, spec) && !dims.empty() && dims.back() != 1 &&
                      placed.layout.strides()->back() != 1;
    const bool is_plain = spec.moved_axis == runtime::kNone && spec.split_axis == runtime::kNone;
    for (int i = 0; i < std::ssize(dims); ++i) {
      if (dims[i].known()) continue;
      const int own = i + spec.axes.count - static_cast<int>(dims.size());
      if (own < 0 || !is_plain) unknown.symbols.insert(runtime::kRows);
      if (!is_plain || (*placed.layout.strides()).back() != 1)
        unknown.symbols.insert(signature.strided);
      for (int axis = 0; axis < spec.axes.count; ++axis) {
        if (axis != own && is_plain) continue;
        unknown.symbols.insert(spec.axes[axis].binds);
        // Tensors that broadcast decide a size together.
        const runtime::Node& extent = signature.nodes[spec.axes[axis].extent];
        if (spec.broadcast == runtime::Broadcast::all && extent.opcode == Opcode::symbol)
          unknown.symbols.insert(extent.a);
      }
    }
  }
  // An axis that is strided may turn out to have one element.
  std::set<runtime::Key> keys = {example.key};
  if (may_be_strided && !unknown.symbols.empty()) keys.insert(example.key ^ runtime::kStridedKey);
  for (const runtime::Derived& derived : signature.derived) {
    if (!unknown.affect(derived.value)) continue;
    unknown.symbols.insert(derived.symbol);
    if (derived.selector == runtime::kNone) continue;
    for (const runtime::Key key : std::set(keys)) {
      for (const int value : unknown.values_of(derived.value))
        keys.insert((key & ~runtime::selector_key(derived.selector, runtime::kMaxChoices - 1)) |
                    runtime::selector_key(derived.selector, value));
    }
  }
  return keys;
}

}  // namespace halyard::graph::internal
