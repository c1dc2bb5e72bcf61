#include "dsl/internal/ir/factors.h"

#include "dsl/internal/ir/encoded.h"

namespace halyard::internal {

std::optional<DType> exact_type(const Nest& nest, const Expr& value) {
  if (const auto* choice = value.as<ir::Select>()) {
    const Expr &a = choice->true_value, &b = choice->false_value;
    const std::optional<DType> type = exact_type(nest, ir::is_const_zero(a) ? b : a);
    return ir::is_const_zero(a) || ir::is_const_zero(b) || type == exact_type(nest, b)
               ? type
               : std::nullopt;
  }
  if (const auto rounding = as_rounding(value)) return rounding->dtype;
  if (value.type() == Halide::Int(8)) return i8;
  if (const auto* widened = value.as<ir::Cast>(); widened != nullptr && value.type().is_int())
    return exact_type(nest, widened->value) == i8 ? std::optional(i8) : std::nullopt;
  const auto read = as_read(value);
  if (!read) return {};
  const int t = nest.definition->readable(read->name);
  return t >= 0 ? nest.definition->operands[t].dtype : nest.stage(read->name).stored_type();
}

DType operand_type(const Nest& nest, DType exact) {
  return exact == f32 && nest.target.is_gpu() && nest.definition->allows_int8 ? bf16 : exact;
}

std::optional<DType> narrowest_type(const Nest& nest, const Stage& stage) {
  if (stage.kind != Stage::Kind::pure) return {};
  if (!stage.type.is_float())
    return nest.target.is_gpu() && exact_type(nest, stage.value()) == i8 ? std::optional(i8)
                                                                         : std::nullopt;
  if (nest.target.is_gpu() && as_widened_int8(stage.value()).defined()) return bf16;
  const std::optional<DType> type =
      stage.encoding ? nest.definition->variant.dtype : exact_type(nest, stage.value());
  return type ? std::optional(operand_type(nest, *type)) : std::nullopt;
}

std::array<Expr, 2> factors_along(const Stage& sum, const std::string& axis) {
  std::array<Expr, 2> factors = {sum.value(), ir::make_one(sum.type)};
  if (const ir::Call* call = as_multiply_add(sum.value());
      call != nullptr && ir::is_const_zero(call->args[2]))
    factors = {call->args[0], call->args[1]};
  // Of integers, product() is a plain sum.
  const auto* with_zero = sum.value().as<ir::Add>();
  const Expr term =
      with_zero != nullptr && ir::is_const_zero(with_zero->b) ? with_zero->a : sum.value();
  if (const auto* plain = term.as<ir::Mul>()) factors = {plain->a, plain->b};
  if (ir::expr_uses_var(factors[1], axis) ||
      (!axis.empty() && ir::is_const_one(factors[1]) && !ir::expr_uses_var(factors[0], axis)))
    std::swap(factors[0], factors[1]);
  return factors;
}

}  // namespace halyard::internal
