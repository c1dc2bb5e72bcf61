// What the functions of a generated library call.
#pragma once

#include <bit>
#include <span>

#include "runtime/cpu.h"
#include "runtime/gpu.h"
#include "runtime/message.h"
#include "runtime/signature.h"

namespace halyard::runtime {

// Null where a kernel was not generated. A GPU's kernel takes any strides, so it has no key that is
// strided.
struct Variant {
  Key key;
  std::array<Kernel, kIsaNames.size()> kernels;
  std::array<GpuKernel, kBackends.size() - 1> gpus;
};

// A kernel that stands in for another, in the calls whose symbols have these values.
struct Tuned {
  struct Size {
    Id symbol;
    double value;
  };

  Kernel replaces;
  std::span<const Size> shape;
  GpuKernel kernel;  // for the CPU, it has no driver or program
};

struct Operator {
  std::span<const Signature> forms;
  std::span<const Variant> variants;
  std::span<const Tuned> tuned = {};
};

// In each, `tensors` has the function's tensors in order. The queries ignore the pure outputs.
halyard_status invoke(const Operator& op, const halyard_context* context,
                      const DLTensor* const* tensors, const void* params);
// `shapes` has a pointer, which may be null, for each of those outputs.
halyard_status query_shapes(const Operator& op, const DLTensor* const* tensors,
                            halyard_shape* const* shapes, const void* params);
halyard_status query_workspace(const Operator& op, const halyard_context* context,
                               const DLTensor* const* tensors, size_t* bytes, const void* params);

// For just this call, whose outputs are given.
halyard_status query_scratch(const Operator& op, const halyard_context& context,
                             const DLTensor* const* tensors, size_t& bytes, const void* params);

// These two ignore the outputs as well, and need no data but that of the constant to pack.
halyard_status query_packed_size(const Operator& op, const DLTensor* const* tensors, size_t* bytes,
                                 const void* params);
halyard_status pack(const Operator& op, const halyard_context* context,
                    const DLTensor* const* tensors, void* memory, size_t bytes, const void* params);

halyard_status load_programs(std::span<const Operator> ops, Gpu& gpu, Backend backend);

// Each is for the context of the stream or queue, on this type of device.
halyard_status warm_up(const char* library, std::span<const Operator> ops,
                       const halyard_context* context, int32_t device_type);
halyard_status release(const char* library, std::span<const Operator> ops,
                       const halyard_context* context, int32_t device_type);

// For the generic entry points: null, with a message, unless `index` and `tensors` are usable.
const Operator* find_operator(const char* library, std::span<const Operator> ops, int32_t index,
                              const DLTensor* const* tensors);

}  // namespace halyard::runtime
