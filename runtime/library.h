// What the functions of a generated library call.
#pragma once

#include <bit>
#include <span>

#include "runtime/cpu.h"
#include "runtime/kernel.h"
#include "runtime/message.h"
#include "runtime/signature.h"

namespace halyard::runtime {

struct Variant {
  Key key;
  std::array<Kernel, kIsaNames.size()> kernels;  // null where one was not generated
};

struct Operator {
  const Signature* signature;
  std::span<const Variant> variants;
};

// In each, `tensors` has the function's tensors in order. The queries ignore the pure outputs.
halyard_status invoke(const Operator& op, const halyard_context* context,
                      const DLTensor* const* tensors, const void* params);
// `shapes` has a pointer, which may be null, for each of those outputs.
halyard_status query_shapes(const Operator& op, const DLTensor* const* tensors,
                            halyard_shape* const* shapes, const void* params);
halyard_status query_workspace(const Operator& op, const halyard_context* context,
                               const DLTensor* const* tensors, size_t* bytes, const void* params);

// For the generic entry points: null, with a message, unless `index` and `tensors` are usable.
const Operator* find_operator(const char* library, std::span<const Operator> ops, int32_t index,
                              const DLTensor* const* tensors);

}  // namespace halyard::runtime
