#include "runtime/model/step.h"

#include <algorithm>
#include <cstring>

namespace halyard::runtime {

StepArguments::StepArguments(Backend backend, const Step& step, const int64_t* sizes)
    : signature(form_of(step.op->forms, step.params.data())) {
  std::ranges::copy(step.params, params.begin());
  for (const auto& [field, form, id] : step.sized) {
    const double real =
        form == SizedParam::Form::real ? as_real(sizes[id]) : static_cast<double>(sizes[id]);
    params[1 + field] = form == SizedParam::Form::whole ? sizes[id] : std::bit_cast<int64_t>(real);
  }
  for (size_t i = 0; const Operand& operand : step.operands) {
    bool is_empty = false;
    for (int axis = 0; axis < operand.rank; ++axis) {
      shapes_[i][axis] = sizes[operand.shape[axis]];
      strides_[i][axis] = sizes[operand.strides[axis]];
      is_empty |= shapes_[i][axis] == 0;
    }
    tensors[i] = {nullptr,
                  {info(backend).device_type, 0},
                  operand.rank,
                  info(operand.element).dtype,
                  shapes_[i].data(),
                  strides_[i].data(),
                  is_empty ? 0 : static_cast<uint64_t>(sizes[operand.offset])};
    const TensorSpec& spec = signature.tensors[operand.tensor];
    writes |= spec.role != Role::input && !is_empty;
    if (spec.field != kNone) {
      params[1 + spec.field] = static_cast<int64_t>(reinterpret_cast<uintptr_t>(&tensors[i]));
    } else {
      in_order[spec.argument] = &tensors[i];
    }
    ++i;
  }
  if (step.pack < 0) return;
  packed =
      &params[1 + std::ranges::find(signature.params, ParamKind::packed, &ParamSpec::kind)->field];
  *packed = 1;
}

bool is_packed(const Step& step, const Operand& operand) {
  return step.pack >= 0 && step.op->forms[0].is_constant(operand.tensor);
}

halyard_status blame(const ModelTable& table, const Step& step, halyard_status status) {
  if (status == HALYARD_OK) return status;
  std::array<char, 400> cause{};
  std::memcpy(cause.data(), last_error(), std::min(std::strlen(last_error()), cause.size() - 1));
  Message(table.name).add("in %.90s: %s", step.title, cause.data());
  return status;
}

}  // namespace halyard::runtime
