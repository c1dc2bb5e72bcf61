#include "dsl/internal/gpu/operands.h"

namespace halyard::internal::gpu {
namespace {

// If the value is a read of global memory that is always there, the type that it has there.
std::optional<DType> type_in_memory(const Layout& layout, const Expr& value) {
  const auto read = as_read(value);
  if (!read) return {};
  const Definition& definition = *layout.nest.definition;
  if (const int t = definition.readable(read->name); t >= 0)
    return definition.spec(t).present == runtime::kNone
               ? std::optional(definition.operands[t].dtype)
               : std::nullopt;
  const Stage& stage = layout.nest.stage(read->name);
  if (stage.at || stage.type != Halide::Float(32)) return {};
  return Layout::narrow_type(stage).value_or(f32);
}

}  // namespace

Expr unrounded(const Expr& e) {
  const auto rounding = as_rounding(e);
  return rounding ? rounding->value : e;
}

std::pair<Expr, Index> nonzero_part(const Stage& stage) {
  Expr value = unrounded(without_hints(stage.value()));
  Index conditions = terms_of(without_hints(stage.needed));
  for (const ir::Select* choice = nullptr;
       (choice = value.as<ir::Select>()) != nullptr && ir::is_const_zero(choice->false_value);
       value = Expr(choice->true_value))
    std::ranges::copy(terms_of(choice->condition), std::back_inserter(conditions));
  // Where it is needed, an index does not reach the clamp that block_reduction() has put on it.
  const Expr needed = without_hints(stage.needed);
  const auto* below = needed.as<ir::LT>();
  const auto unclamped = [&](const Expr& node) {
    const auto* clamp = node.as<ir::Min>();
    const auto* last = clamp != nullptr ? clamp->b.as<ir::Max>() : nullptr;
    const bool idle = last != nullptr && node.type() == Halide::Int(32) &&
                      ir::expr_uses_var(clamp->a, as_loop(below->a)) &&
                      ir::is_const(difference(clamp->a - below->a + below->b, last->a), 1);
    return idle ? clamp->a : node;
  };
  return {below != nullptr ? rewrite(value, unclamped) : value, conditions};
}

// One through an index tensor gives NaN, since an index out of range could be the cause.
bool is_zero_unless_loaded(const Layout& layout, const Expr& value) {
  const Definition& definition = *layout.nest.definition;
  return type_in_memory(layout, value) &&
         std::ranges::none_of(reads_in(value), [&](const Read& read) {
           const int t = definition.readable(read.name);
           return t >= 0 && definition.operands[t].high.defined();
         });
}

bool is_copy(const Layout& layout, const Stage& stage) {
  return type_in_memory(layout, nonzero_part(stage).first) ==
         Layout::narrow_type(stage).value_or(f32);
}

}  // namespace halyard::internal::gpu
