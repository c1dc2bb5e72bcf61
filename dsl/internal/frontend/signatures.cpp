#include "dsl/internal/frontend/signatures.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/text.h"

namespace halyard::internal {
namespace {

using Json = nlohmann::ordered_json;
using runtime::kNone;
using runtime::Role;

std::vector<std::string> type_names(const Interface& op, int variable) {
  if (variable == kNone) return {"i32", "i64"};
  const runtime::TypeVariable& spec = op.signature.types[variable];
  std::vector<std::string> names;
  for (const DType dtype : {f32, f16, bf16, f64, i32, i64, i16, u16, i8, u8, boolean}) {
    if ((spec.allowed & bit(dtype)) != 0) names.push_back(name_of(dtype));
  }
  if (spec.or_t != 0) names.emplace_back("T");
  return names;
}

std::string one_of(std::vector<std::string> words) {
  const std::string last = words.back();
  words.pop_back();
  return words.empty() ? last : fmt::format("{} or {}", fmt::join(words, ", "), last);
}

Json tensor_json(const Interface& op, int t) {
  constexpr std::array kRoles = {"input", "output", "inout"};
  const runtime::TensorSpec& spec = op.signature.tensors[t];
  Json tensor = {{"name", op.tensors[t].name},
                 {"role", kRoles[static_cast<int>(spec.role)]},
                 {"shape", op.tensors[t].shape},
                 {"types", type_names(op, spec.type)}};
  if (spec.type != kNone && *op.signature.text(op.signature.types[spec.type].name) != '\0') {
    tensor["type_variable"] = op.signature.text(op.signature.types[spec.type].name);
  }
  if (spec.field != kNone) tensor["offset"] = 8 * (1 + spec.field);
  if (spec.argument != kNone) tensor["argument"] = spec.argument;
  if (spec.moved_axis != kNone || spec.split_axis != kNone) tensor["viewed"] = true;
  if (spec.moved_axis != kNone)
    tensor["axis"] = op.signature.text(op.signature.symbols[spec.moved_axis].name);
  if (spec.broadcast != runtime::Broadcast::none) tensor["broadcasts"] = true;
  if (op.tensors[t].after_params) tensor["after_params"] = true;
  if (op.signature.is_constant(t)) tensor["constant"] = true;
  if (spec.high != kNone) tensor["below"] = op.tensors[t].below;
  if (spec.like != kNone) tensor["in_place"] = op.tensors[spec.like].name;
  return tensor;
}

Json param_json(const Interface& op, int p) {
  constexpr std::array kKinds = {"real", "integer", "boolean", "choice", "packed"};
  const runtime::ParamSpec& spec = op.signature.params[p];
  const double fallback = op.fallback(p);
  Json param = {{"name", op.params[p].name},
                {"kind", kKinds[static_cast<int>(spec.kind)]},
                {"offset", 8 * (1 + spec.field)},
                {"default", nullptr},
                {"doc", op.params[p].doc}};
  if (!std::isnan(fallback)) {
    param["default"] = spec.kind == runtime::ParamKind::real ? Json(fallback)
                                                             : Json(static_cast<int64_t>(fallback));
  }
  if (!op.params[p].choices.empty()) param["choices"] = op.params[p].choices;
  if (!op.params[p].list.empty()) param["list"] = op.params[p].list;
  return param;
}

}  // namespace

std::string signature_line(const Interface& op) {
  std::vector<std::string> inputs, outputs, params, last;
  for (int t = 0; t < op.signature.tensors.count; ++t) {
    const runtime::TensorSpec& spec = op.signature.tensors[t];
    const std::string& name = op.tensors[t].name;
    const std::string full = name + (spec.field != kNone ? "?" : "") + op.tensors[t].shape;
    (spec.role == Role::output    ? outputs
     : op.tensors[t].after_params ? last
                                  : inputs)
        .push_back(full);
    if (spec.role == Role::inout) outputs.push_back(name);
  }
  for (int p = 0; p < op.signature.params.count; p += std::max(op.params[p].length, 1)) {
    if (op.signature.params[p].kind == runtime::ParamKind::packed) continue;
    const bool required =
        std::isnan(op.fallback(p)) && op.signature.params[p].kind != runtime::ParamKind::real;
    params.push_back(op.params[p].title() + (required ? "" : "=" + op.fallback_text(p)));
  }
  params.insert(params.end(), last.begin(), last.end());
  return fmt::format("{}({}{}{}) -> {}", op.name, fmt::join(inputs, ", "),
                     inputs.empty() || params.empty() ? "" : "; ", fmt::join(params, ", "),
                     fmt::join(outputs, ", "));
}

std::string tensor_notes(const Interface& op, int t) {
  const runtime::TensorSpec& spec = op.signature.tensors[t];
  std::string notes =
      op.tensors[t].shape + ", " + (spec.type == 0 ? "T" : one_of(type_names(op, spec.type)));
  for (const DType dtype : {f32, f16, bf16, f64}) {
    if (spec.type > 0 && op.signature.types[spec.type].under == bit(dtype))
      notes += ", and T unless T is " + name_of(dtype);
  }
  if (spec.field != kNone) notes += "; optional";
  if (spec.broadcast == runtime::Broadcast::all) notes += "; broadcasts";
  if (spec.broadcast == runtime::Broadcast::rows) notes += "; its leading axes broadcast";
  if (spec.keeps_last != 0) {
    notes += fmt::format("; seen along the axis {}",
                         op.signature.text(op.signature.symbols[spec.moved_axis].name));
  }
  if (op.signature.is_constant(t)) notes += "; can be packed";
  if (spec.role == Role::output) notes += "; output";
  if (spec.role == Role::inout) notes += "; updated in place";
  if (spec.like != kNone) notes += ", which may be " + op.tensors[spec.like].name + " itself";
  return notes;
}

std::string type_notes(const Interface& op) {
  return op.uses_type(0) ? "T is " + one_of(type_names(op, 0)) : "";
}

std::string signatures_json(const std::vector<Interface>& ops) {
  Json list = Json::array();
  for (const Interface& op : ops) {
    Json tensors = Json::array(), params = Json::array();
    for (int t = 0; t < op.signature.tensors.count; ++t) tensors.push_back(tensor_json(op, t));
    for (int p = 0; p < op.signature.params.count; ++p) params.push_back(param_json(op, p));
    list.push_back({{"name", op.name},
                    {"doc", op.doc},
                    {"tensors", tensors},
                    {"params", params},
                    {"rows_independent", op.signature.rows_independent != 0},
                    {"params_size", 8 * (1 + op.signature.fields)}});
  }
  return Json{{"version", 1}, {"operators", list}}.dump(-1, ' ', true,
                                                        Json::error_handler_t::replace);
}

}  // namespace halyard::internal
