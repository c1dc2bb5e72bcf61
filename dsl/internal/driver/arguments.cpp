#include "dsl/internal/driver/arguments.h"

#include <bit>
#include <ranges>
#include <set>

#include "base/text.h"

namespace halyard::internal {
namespace {

using runtime::ParamKind;

int64_t encode(const Interface::Param& param, ParamKind kind, const std::string& text) {
  switch (kind) {
    case ParamKind::real: return std::bit_cast<int64_t>(parse_real(param.name, text));
    case ParamKind::integer: return parse_int(param.name, text);
    case ParamKind::boolean: return parse_bool(param.name, text) ? 1 : 0;
    case ParamKind::choice: return parse_choice(param.name, text, param.choices);
    default: fail("{} is an address, which only a generated library takes", param.name);
  }
}

// "2,1", "[2, 1]", or "2" for all of them.
std::vector<int64_t> encode_list(const Interface::Param& first, std::string_view text) {
  if (text.size() > 1 &&
      (text.front() == '[' ? text.back() == ']' : text.front() == '(' && text.back() == ')'))
    text = text.substr(1, text.size() - 2);
  const auto count = std::ranges::count(text, ',') + 1;
  if (count != 1 && count != first.length)
    fail("{} has {} values, expected 1 or {}", first.list, count, first.length);
  std::vector<int64_t> values;
  for (const auto piece : std::views::split(text, ',')) {
    std::string_view word(piece.begin(), piece.end());
    while (word.starts_with(' ')) word.remove_prefix(1);
    while (word.ends_with(' ')) word.remove_suffix(1);
    values.push_back(parse_int(first.list, word));
  }
  values.resize(first.length, values.empty() ? parse_int(first.list, "") : values[0]);
  return values;
}

void set_param(const Interface& op, const Argument& argument, std::vector<int64_t>& words) {
  std::vector<std::string> known;
  for (int p = 0; p < op.signature.params.count; p += std::max(op.params[p].length, 1)) {
    const Interface::Param& param = op.params[p];
    const runtime::ParamSpec& spec = op.signature.params[p];
    if (known.emplace_back(param.title()) != argument.name) continue;
    std::ranges::copy(param.length > 0 ? encode_list(param, argument.text)
                                       : std::vector{encode(param, spec.kind, argument.text)},
                      words.begin() + 1 + spec.field);
    return;
  }
  throw Error(unknown("parameter", argument.name, known));
}

}  // namespace

FlatArguments flatten(const Interface& op, const std::vector<Argument>& arguments) {
  const runtime::Signature& signature = op.signature;
  FlatArguments flat{std::vector<const DLTensor*>(signature.arguments),
                     std::vector<int64_t>(1 + signature.fields)};
  flat.params[0] = std::ssize(flat.params) * 8;
  for (int p = 0; p < signature.params.count; ++p) {
    const ParamKind kind = signature.params[p].kind;
    if (kind == ParamKind::packed) continue;
    flat.params[1 + signature.params[p].field] =
        kind == ParamKind::real ? std::bit_cast<int64_t>(op.fallback(p)) : HALYARD_UNSET_INT;
  }

  std::set<std::string> seen;
  for (const Argument& argument : arguments) {
    within(op.name, [&] {
      if (!seen.insert(argument.name).second) fail("{} is given twice", argument.name);
      if (argument.is_param) return set_param(op, argument, flat.params);
      const int t = index_of(op.tensors, argument.name);
      if (t < 0) throw Error(unknown("tensor", argument.name, names_of(op.tensors)));
      const runtime::TensorSpec& spec = signature.tensors[t];
      if (spec.field != runtime::kNone) {
        flat.params[1 + spec.field] = reinterpret_cast<intptr_t>(argument.tensor);
      } else {
        flat.tensors[spec.argument] = argument.tensor;
      }
    });
  }
  return flat;
}

Described::Described(const Interface& op, const std::vector<Argument>& arguments,
                     runtime::Outputs outputs)
    : flat(flatten(op, arguments)),
      call(op.forms.empty() ? op.signature : form_of(op.forms, flat.params.data())) {
  require_ok(describe(call, flat.tensors.data(), flat.params.data(), outputs));
}

}  // namespace halyard::internal
