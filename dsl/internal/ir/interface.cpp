#include "dsl/internal/ir/interface.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "base/text.h"

namespace halyard::internal {
namespace {

using runtime::kNone;

using Setting = Interface::Selector;

// The settings that tell an operator's kernels apart.
std::vector<Setting> settings_of(const Interface& op, DType t) {
  std::vector<Setting> settings;
  for (int v = 1; v < op.signature.types.count; ++v) {
    const std::string name = op.signature.text(op.signature.types[v].name);
    if (name.empty() || !op.uses_type(v)) continue;
    settings.push_back({name, {}});
    for (const DType dtype : op.allowed_types(v, t))
      settings.back().values.push_back(name_of(dtype));
  }
  settings.insert(settings.end(), op.selectors.begin(), op.selectors.end());
  return settings;
}

}  // namespace

std::vector<int> Interface::arguments() const {
  std::vector<int> order(signature.arguments);
  for (int t = 0; t < signature.tensors.count; ++t) {
    if (signature.tensors[t].argument != kNone) order[signature.tensors[t].argument] = t;
  }
  return order;
}

std::vector<std::string> Interface::constants() const {
  std::vector<std::string> names;
  for (int t = 0; t < std::ssize(tensors); ++t) {
    if (signature.is_constant(t)) names.push_back(tensors[t].name);
  }
  return names;
}

bool Interface::uses_type(int variable) const {
  return std::ranges::any_of(signature.tensors, [&](const auto& t) { return t.type == variable; });
}

std::vector<DType> Interface::allowed_types(int variable, DType t) const {
  const runtime::TypeVariable& spec = signature.types[variable];
  std::vector<DType> types;
  for (const DType dtype : {f32, f16, bf16, f64, i64, i32, i16, u16, i8, u8, boolean}) {
    if ((spec.given(t) & bit(dtype)) != 0) types.push_back(dtype);
  }
  return types;
}

double Interface::fallback(int param) const {
  return std::bit_cast<double>(signature.constants[signature.params[param].fallback]);
}

std::string Interface::fallback_text(int param) const {
  const double value = fallback(param);
  if (std::isnan(value)) return "unset";
  switch (signature.params[param].kind) {
    case runtime::ParamKind::boolean: return value != 0 ? "true" : "false";
    case runtime::ParamKind::choice: return params[param].choices[static_cast<size_t>(value)];
    case runtime::ParamKind::packed: return "NULL";
    default: break;
  }
  std::vector<double> values = {value};
  for (int i = 1; i < params[param].length; ++i) values.push_back(fallback(param + i));
  return fmt::format("{}", fmt::join(values, ","));
}

bool Variant::is_packed() const {
  const auto setting = settings.find(kPackedName);
  return setting != settings.end() && setting->second == "true";
}

bool is_among(const runtime::Signature& signature, std::span<const runtime::Signature> forms) {
  return std::ranges::any_of(forms, [&](const runtime::Signature& form) {
    return std::memcmp(&form, &signature, sizeof form) == 0;
  });
}

std::vector<Variant> variants_of(const Interface& op, const Variant& fixed) {
  std::vector<Variant> variants = {{fixed.dtype, {}, false}};
  for (const Setting& setting : settings_of(op, fixed.dtype)) {
    const auto given = fixed.settings.find(setting.name);
    std::vector<Variant> more;
    for (Variant variant : variants) {
      for (const auto& value :
           given != fixed.settings.end() ? std::vector{given->second} : setting.values) {
        variant.settings[setting.name] = value;
        more.push_back(variant);
      }
    }
    variants = std::move(more);
  }
  const auto needs_kernel = [&](const runtime::TensorSpec& t) {
    return needs_strided_kernel(op.signature, t);
  };
  if (std::ranges::any_of(op.signature.tensors, needs_kernel)) {
    for (size_t i = 0, n = variants.size(); i < n; ++i) {
      variants.push_back({variants[i].dtype, variants[i].settings, true});
    }
  }
  return variants;
}

Variant variant_of(const Interface& op, runtime::Key key) {
  const auto field = [&](int i) { return static_cast<int>(key >> (4 * i) & 15); };
  Variant variant{static_cast<DType>(field(0)), {}, (key & runtime::kStridedKey) != 0};
  for (int v = 1; v < op.signature.types.count; ++v) {
    const std::string name = op.signature.text(op.signature.types[v].name);
    if (!name.empty() && op.uses_type(v))
      variant.settings[name] = name_of(static_cast<DType>(field(v)));
  }
  for (int i = runtime::kMaxTypeVariables; const Setting& selector : op.selectors)
    variant.settings[selector.name] = selector.values[field(i++)];
  return variant;
}

std::string to_text(const Interface& op, const Variant& variant) {
  std::vector<std::string> words;
  if (op.uses_type(0)) words.push_back(name_of(variant.dtype));
  for (const auto& [name, value] : variant.settings)
    words.push_back(fmt::format("{}={}", name, value));
  if (variant.strided) words.emplace_back("strided");
  return fmt::format("{}", fmt::join(words, ", "));
}

}  // namespace halyard::internal
