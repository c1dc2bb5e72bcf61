// One step of a model, as the arguments of an operator's call.
#pragma once

#include "runtime/model/table.h"

namespace halyard::runtime {

// Its tensors have no data yet.
class StepArguments {
 public:
  StepArguments(Backend backend, const Step& step, const int64_t* sizes);
  StepArguments(const StepArguments&) = delete;
  StepArguments& operator=(const StepArguments&) = delete;

  const Signature& signature;
  std::array<DLTensor, kMaxTensors> tensors;  // parallel to the step's operands
  std::array<const DLTensor*, kMaxTensors> in_order{};
  std::array<int64_t, 1 + kMaxParams + kMaxTensors> params;
  int64_t* packed = nullptr;  // the field, if the step has packed constants
  bool writes = false;        // any element at all

 private:
  std::array<std::array<int64_t, kMaxRank>, kMaxTensors> shapes_, strides_;
};

// Whether the step gets this operand packed, and so needs no data for it.
bool is_packed(const Step& step, const Operand& operand);

// Puts the model and the step before this thread's last message, unless the status is HALYARD_OK.
halyard_status blame(const ModelTable& table, const Step& step, halyard_status status);

}  // namespace halyard::runtime
