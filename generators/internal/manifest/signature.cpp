// Holds an entry's signature against its operator's.
#include <cmath>

#include "generators/internal/manifest/rows.h"

namespace halyard::internal {
namespace {

using runtime::ParamKind;
using runtime::Role;

std::string names(const std::vector<DType>& dtypes) {
  std::vector<std::string> words;
  for (const DType dtype : dtypes) words.push_back(name_of(dtype));
  return fmt::format("{}", fmt::join(words, ", "));
}

// The first is the usual spelling.
std::vector<std::string> type_names(const Interface& op, int p) {
  if (op.params[p].length > 0) return {"list[int]", "list", "tuple", "tuple[int, ...]"};
  switch (op.signature.params[p].kind) {
    case ParamKind::real: return {"float"};
    case ParamKind::integer: return {"int"};
    case ParamKind::boolean: return {"bool"};
    default: return {"str", "string"};
  }
}

class Checker {
 public:
  Checker(const Entry& entry, const Interface& op, bool whole, Faults& faults)
      : entry_(entry), op_(op), whole_(whole), faults_(faults) {}

  // What is updated in place is in both lists. Says whether the names are right.
  bool tensors(const std::vector<TensorEntry>& listed, const char* kind, Role other) const {
    bool named = true;
    std::vector<std::string> known;
    for (int t = 0; t < op_.signature.tensors.count; ++t) {
      const runtime::TensorSpec& spec = op_.signature.tensors[t];
      if (spec.role == other) continue;
      const std::string& name = known.emplace_back(op_.tensors[t].name);
      const bool optional = spec.field != runtime::kNone;
      if (const int i = index_of(listed, name); i >= 0) {
        tensor(listed[i], t, optional);
      } else if (whole_ || !optional) {
        fault(entry_.line, "the {} {} is missing", kind, name);
        named &= optional;
      }
    }
    for (const TensorEntry& t : listed) {
      if (std::ranges::count(known, t.name) > 0) continue;
      fault(t.line, "{}", unknown(kind, t.name, known));
      named = false;
    }
    return named;
  }

  void params() const {
    const Scope defaults = param_values(op_, {});
    std::vector<std::string> known;
    for (int p = 0; p < op_.signature.params.count; p += std::max(op_.params[p].length, 1)) {
      const ParamKind kind = op_.signature.params[p].kind;
      if (kind == ParamKind::packed) continue;
      const std::string& name = known.emplace_back(op_.params[p].title());
      const bool required = kind != ParamKind::real && std::isnan(op_.fallback(p));
      if (const int i = index_of(entry_.params, name); i >= 0) {
        param(entry_.params[i], type_names(op_, p), defaults.at(name), required);
      } else if (whole_ || required) {
        fault(entry_.line, "the parameter {} is missing", name);
      }
    }
    for (const ParamEntry& p : entry_.params) {
      if (!defaults.contains(p.name)) fault(p.line, "{}", unknown("parameter", p.name, known));
    }
  }

 private:
  template <class... Args>
  void fault(int line, fmt::format_string<Args...> format, Args&&... args) const {
    faults_.add(line, entry_.name + ": " + fmt::format(format, std::forward<Args>(args)...));
  }

  void tensor(const TensorEntry& listed, int t, bool optional) const {
    const std::vector<DType> possible = possible_types(op_, t);
    const std::vector<DType>& given = listed.dtypes.value;
    const auto is_possible = [&](DType dtype) { return std::ranges::count(possible, dtype) > 0; };
    if (!std::ranges::all_of(given, is_possible) || (whole_ && given.size() != possible.size())) {
      fault(listed.dtypes.line, "{} has the types {} here, and {} in the code", listed.name,
            names(given), names(possible));
    }
    if (listed.optional ? !optional : optional && whole_)
      fault(listed.line, "{} is {} in the code", listed.name, optional ? "optional" : "required");
  }

  void param(const ParamEntry& listed, const std::vector<std::string>& types, const Value& fallback,
             bool required) const {
    if (std::ranges::count(types, listed.type.value) == 0) {
      fault(listed.type.line, "{} has the type {} here, and {} in the code", listed.name,
            quote(listed.type.value), types[0]);
    }
    if (!listed.fallback) {
      if (whole_ && !required)
        fault(listed.line, "{} has the default {} in the code", listed.name, fallback.text());
      return;
    }
    const auto& [setting, line] = *listed.fallback;
    faults_.attempt(line, entry_.name, [&] {
      const Value given =
          setting.empty() ? Value() : param_values(op_, {{listed.name, setting}}).at(listed.name);
      if (compare("==", given, fallback)) return;
      fail("{} has the default {} here, and {} in the code", listed.name, given.text(),
           required ? "none" : fallback.text());
    });
  }

  const Entry& entry_;
  const Interface& op_;
  bool whole_;
  Faults& faults_;
};

}  // namespace

std::vector<DType> possible_types(const Interface& op, int tensor) {
  const int variable = op.signature.tensors[tensor].type;
  if (variable == runtime::kNone) return {DType::i32, DType::i64};
  std::set<DType> all;
  for (const DType t : op.allowed_types(0, f32)) {
    for (const DType dtype : op.allowed_types(variable, t)) all.insert(dtype);
  }
  return {all.begin(), all.end()};
}

bool check_signature(const Entry& entry, const Interface& op, bool whole, Faults& faults) {
  const Checker check(entry, op, whole, faults);
  const bool inputs = check.tensors(entry.inputs, "input", Role::output);
  const bool outputs = check.tensors(entry.outputs, "output", Role::input);
  check.params();
  return inputs && outputs;
}

}  // namespace halyard::internal
