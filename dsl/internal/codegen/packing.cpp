#include "dsl/internal/codegen/packing.h"

#include "base/embedded.h"
#include "base/files.h"
#include "base/text.h"

namespace halyard::internal {

Expr packed_tag(const Nest& nest) {
  std::string text = fmt::format("{} {}", build_fingerprint(), nest.definition->interface.name);
  std::map<std::string, Expr> symbols;
  for (const Stage& stage : nest.stages) {
    const auto packs_it = [&](const Stage& other) {
      return other.storage.packed && (&other == &stage || nest.depends_on(other, stage));
    };
    if (std::ranges::none_of(nest.stages, packs_it)) continue;
    Index parts = stage.expressions();
    for (const auto* axes : {&stage.axes, &stage.reductions}) {
      for (const Axis& axis : *axes) parts.insert(parts.end(), {axis.min, axis.extent});
    }
    for (const Expr& part : parts) {
      text += " " + to_text(part);
      for_each_node(part, [&](const Expr& node) {
        if (!as_symbol(node).empty()) symbols[as_symbol(node)] = node;
      });
    }
  }
  for (const std::string& constant : nest.definition->interface.constants())
    text += name_of(nest.definition->operands[nest.definition->readable(constant)].dtype);
  Expr tag = Expr(static_cast<uint64_t>(std::stoull(digest(text).substr(0, 16), nullptr, 16)));
  for (const auto& [name, symbol] : symbols) {
    const Expr bits = Halide::reinterpret(Halide::UInt(symbol.type().bits()), symbol);
    tag = (tag ^ Halide::cast<uint64_t>(bits)) * Expr(uint64_t{0x9e3779b97f4a7c15});
  }
  return tag;
}

}  // namespace halyard::internal
