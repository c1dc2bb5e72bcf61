#include "dsl/internal/packing.h"

#include <bit>
#include <set>

#include "dsl/internal/text.h"

namespace halyard::internal {
namespace {

using runtime::ParamKind;

int64_t encode(const Interface::Param& param, ParamKind kind, const std::string& text) {
  switch (kind) {
    case ParamKind::real: return std::bit_cast<int64_t>(parse_real(param.name, text));
    case ParamKind::integer: return parse_int(param.name, text);
    case ParamKind::boolean: return parse_bool(param.name, text) ? 1 : 0;
    default: return parse_choice(param.name, text, param.choices);
  }
}

}  // namespace

Packed pack(const Interface& op, const std::vector<Argument>& arguments) {
  const runtime::Signature& signature = op.signature;
  Packed packed{std::vector<const DLTensor*>(signature.arguments),
                std::vector<int64_t>(1 + signature.fields)};
  packed.params[0] = std::ssize(packed.params) * 8;
  for (int p = 0; p < signature.params.count; ++p) {
    const bool real = signature.params[p].kind == ParamKind::real;
    packed.params[1 + signature.params[p].field] =
        real ? std::bit_cast<int64_t>(op.fallback(p)) : HALYARD_UNSET_INT;
  }

  std::set<std::string> seen;
  for (const Argument& argument : arguments) {
    within(op.name, [&] {
      if (!seen.insert(argument.name).second) fail("{} is given twice", argument.name);
      if (argument.is_param) {
        const int p = index_of(op.params, argument.name);
        if (p < 0) throw Error(unknown("parameter", argument.name, names_of(op.params)));
        packed.params[1 + signature.params[p].field] =
            encode(op.params[p], signature.params[p].kind, argument.text);
        return;
      }
      const int t = index_of(op.tensors, argument.name);
      if (t < 0) throw Error(unknown("tensor", argument.name, names_of(op.tensors)));
      const runtime::TensorSpec& spec = signature.tensors[t];
      if (spec.field != runtime::kNone) {
        packed.params[1 + spec.field] = reinterpret_cast<intptr_t>(argument.tensor);
      } else {
        packed.tensors[spec.argument] = argument.tensor;
      }
    });
  }
  return packed;
}

}  // namespace halyard::internal
