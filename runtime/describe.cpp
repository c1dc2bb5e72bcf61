// Matches a call's parameters and types against the signature.
#include <algorithm>
#include <cinttypes>
#include <cmath>
#include <cstring>

#include "runtime/call.h"
#include "runtime/fields.h"
#include "runtime/shapes.h"

namespace halyard::runtime {
namespace {

halyard_status read_param(Call& call, const ParamSpec& param, const Fields& fields) {
  const char* name = call.signature.text(call.signature.symbols[param.symbol].name);
  const double fallback = call.constant(param.fallback);
  double& value = call.symbols[param.symbol] = fallback;

  if (param.kind == ParamKind::real) {
    if (fields.has(param.field)) value = fields.get<double>(param.field);
    if (std::isfinite(value) || (std::isnan(value) && std::isnan(fallback))) return HALYARD_OK;
    return call.error().add("%s is %g, expected a finite number", name, value).invalid();
  }

  if (param.kind == ParamKind::packed) {
    call.packed = fields.get<const void*>(param.field);
    value = call.packed != nullptr;
    call.key |= selector_key(param.selector, static_cast<int>(value));
    return HALYARD_OK;
  }

  const auto given = fields.has(param.field) ? fields.get<int64_t>(param.field) : HALYARD_UNSET_INT;
  if (given != HALYARD_UNSET_INT) value = static_cast<double>(given);
  if (std::isnan(value)) return call.error().add("%s must be set", name).invalid();
  const double low = param.choices > 0 ? 0 : -kMaxExtent;
  const double high = param.choices > 0 ? param.choices - 1 : static_cast<double>(kMaxExtent);
  if (value < low || value > high) {
    return call.error()
        .add("%s is %" PRId64 ", expected %.0f to %.0f", name, given, low, high)
        .invalid();
  }
  if (param.selector != kNone) call.key |= selector_key(param.selector, static_cast<int>(value));
  return HALYARD_OK;
}

// The types that a tensor may have, given the tensors before it.
int allowed_types(const Call& call, const TensorSpec& spec, int bound_types) {
  if (spec.type == kNone) return bit(Element::i32) | bit(Element::i64);
  if ((bound_types >> spec.type & 1) != 0) return bit(call.types[spec.type]);
  const TypeVariable& variable = call.signature.types[spec.type];
  return variable.or_t != 0 ? variable.given(call.types[0]) : variable.allowed;
}

halyard_status match_type(Call& call, int t, int allowed) {
  View& view = call.views[t];
  const DLDataType type = view.tensor->dtype;
  for (unsigned rest = allowed; rest != 0; rest &= rest - 1) {
    view.element = static_cast<Element>(std::countr_zero(rest));
    if (std::memcmp(&type, &info(view.element).dtype, sizeof type) == 0) return HALYARD_OK;
  }
  Message message = call.error();
  message.add("%s has type ", call.name(t)).add_type(type).add(", expected ");
  for (unsigned rest = allowed; rest != 0; rest &= rest - 1) {
    message.add("%s%s", kElements[std::countr_zero(rest)].name,
                std::has_single_bit(rest) ? "" : " or ");
  }
  return message.invalid();
}

halyard_status match_tensor(Call& call, int t, int& bound_types, Outputs outputs) {
  const TensorSpec& spec = call.signature.tensors[t];
  View& view = call.views[t];
  const int allowed = allowed_types(call, spec, bound_types);
  if (view.tensor != nullptr) {
    HALYARD_TRY(match_type(call, t, allowed));
    HALYARD_TRY(match_shape(call, t));
  } else if (spec.field != kNone || (spec.role == Role::output && outputs == Outputs::inferred)) {
    const bool as_t = (bound_types & 1) != 0 && (allowed & bit(call.types[0])) != 0;
    view.element = as_t ? call.types[0]
                        : static_cast<Element>(std::countr_zero(static_cast<unsigned>(allowed)));
    HALYARD_TRY(imagine_shape(call, t));
  } else {
    return call.error().add("%s is missing", call.name(t)).invalid();
  }
  if (spec.present != kNone) call.symbols[spec.present] = view.tensor != nullptr;
  if (spec.wide != kNone) call.symbols[spec.wide] = view.element == Element::i64;
  if (spec.type != kNone) {
    bound_types |= 1 << spec.type;
    call.types[spec.type] = view.element;
    call.key |= type_key(spec.type, view.element);
  }
  return HALYARD_OK;
}

halyard_status derive(Call& call, const Derived& derived) {
  const double value = call.symbols[derived.symbol] = call.evaluate(derived.value);
  if (!(value >= 0 && value <= kMaxExtent)) {
    Message message = call.error();
    const char* name = call.signature.text(call.signature.symbols[derived.symbol].name);
    call.divides_by_zero(derived.value)
        ? message.add("the size %s divides by 0", name)
        : message.add("%s would be %.0f, expected 0 to %" PRId64, name, value, kMaxExtent);
    return call.add_symbols(message, derived.value).invalid();
  }
  if (derived.selector != kNone)
    call.key |= selector_key(derived.selector, static_cast<int>(value));
  return HALYARD_OK;
}

}  // namespace

const Signature& form_of(std::span<const Signature> forms, const void* params) {
  const Fields fields(params);
  if (forms.size() == 1 || !fields.suit(forms[0])) return forms[0];
  // describe() reports a value that is out of range.
  const auto value = fields.get<uint64_t>(forms[0].params[forms[0].form].field);
  return forms[value < forms.size() ? value : 0];
}

halyard_status describe(Call& call, const DLTensor* const* tensors, const void* params,
                        Outputs outputs) {
  const Signature& signature = call.signature;
  std::fill_n(call.symbols.begin(), signature.symbols.count, HALYARD_UNSET_REAL);
  const Fields fields(params);
  if (!fields.suit(signature)) {
    return call.error()
        .add("params.size is %zu, expected %zu: start from the operator's defaults", fields.size(),
             Fields::offset(signature.fields))
        .invalid();
  }
  for (const ParamSpec& param : signature.params) HALYARD_TRY(read_param(call, param, fields));

  for (int t = 0; t < signature.tensors.count; ++t) {
    const TensorSpec& spec = signature.tensors[t];
    const bool inferred = spec.role == Role::output && outputs == Outputs::inferred;
    call.views[t].tensor = inferred ? nullptr : fields.find(spec, tensors);
  }
  if (signature.strided != kNone) call.symbols[signature.strided] = 0;
  broadcast_together(call);

  // The rules go between the inputs and the outputs, whose sizes may rely on them.
  int bound_types = 0;
  const auto match = [&](bool output) -> halyard_status {
    for (int t = 0; t < signature.tensors.count; ++t) {
      const TensorSpec& spec = signature.tensors[t];
      if ((spec.role == Role::output || spec.late != 0) != output) continue;
      HALYARD_TRY(match_tensor(call, t, bound_types, outputs));
    }
    return HALYARD_OK;
  };
  HALYARD_TRY(match(false));
  call.symbols[kRows] = 1;
  for (int i = 0; i < call.row_rank; ++i)
    call.symbols[kRows] *= static_cast<double>(call.row_extent[i]);
  for (const Rule& rule : signature.rules) {
    if (call.evaluate(rule.condition) != 0) continue;
    Message message = call.error();
    message.add("%s", signature.text(rule.message));
    return call.add_symbols(message, rule.condition).invalid();
  }
  for (const Derived& derived : signature.derived) HALYARD_TRY(derive(call, derived));
  return match(true);
}

halyard_shape output_shape(const Call& call, int t) {
  const TensorSpec& spec = call.signature.tensors[t];
  const View& view = call.views[t];
  halyard_shape result{info(view.element).dtype, 0, {}};
  const int source = spec.like != kNone ? spec.like : t;
  if (call.signature.tensors[source].role != Role::output &&
      call.signature.tensors[source].broadcast == Broadcast::none) {
    const DLTensor& like = *call.views[source].tensor;
    result.ndim = like.ndim;
    std::copy_n(like.shape, like.ndim, result.shape);
  } else {
    const bool has_extra = spec.keeps_last != 0 && call.inner_axes == 0;
    result.ndim = std::min(view.rank - (has_extra ? 1 : 0), kMaxRank);
    std::copy_n(view.extent.begin(), result.ndim, result.shape);
    if (spec.keeps_last != 0 && spec.axes.count == 2 && !has_extra) {
      int64_t* last = result.shape + result.ndim - 1;
      std::rotate(last - call.inner_axes, last - 1, last);
    }
  }
  return result;
}

bool is_empty(const Call& call) {
  return std::all_of(call.signature.stores.begin(), call.signature.stores.end(),
                     [&](Id t) { return call.views[t].empty; });
}

}  // namespace halyard::runtime
