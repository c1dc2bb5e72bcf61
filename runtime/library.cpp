#include "runtime/library.h"

#include <algorithm>

#include "runtime/recent.h"

namespace halyard::runtime {
namespace {

halyard_status find_kernel(const Operator& op, const Call& call, Key key, Kernel& kernel) {
  const Isa isa = this_cpu().isa;
  for (const Variant& variant : op.variants) {
    if (variant.key != key) continue;
    for (int i = static_cast<int>(isa); i >= 0; --i) {
      kernel = variant.kernels[i];
      if (kernel != nullptr) return HALYARD_OK;
    }
    return call.error()
        .add("this library has no kernel for this CPU, whose best instruction set is %s",
             kIsaNames[static_cast<int>(isa)])
        .unsupported();
  }
  const Signature& signature = call.signature;
  Message message = call.error();
  message.add("this library was not generated for");
  int seen = 0;
  for (int t = 0; t < signature.tensors.count; ++t) {
    const Id type = signature.tensors[t].type;
    if (type == kNone || (seen >> type & 1) != 0) continue;
    message.add("%s %s of type %s", seen != 0 ? "," : "", call.name(t),
                info(call.types[type]).name);
    seen |= 1 << type;
  }
  for (const ParamSpec& param : signature.params) {
    if (param.selector == kNone) continue;
    message.add(", %s=%.0f", signature.text(signature.symbols[param.symbol].name),
                call.symbols[param.symbol]);
  }
  return message.unsupported();
}

}  // namespace

halyard_status invoke(const Operator& op, const halyard_context* context,
                      const DLTensor* const* tensors, const void* params) {
  RecentCall recent(*op.signature, tensors, params);
  HALYARD_TRY(recent.status());
  Call& call = recent.call();
  HALYARD_TRY(check_memory(call));
  if (is_empty(call)) return HALYARD_OK;
  Kernel kernel = nullptr;
  HALYARD_TRY(find_kernel(op, call, call.key, kernel));
  return launch(call, kernel, context);
}

halyard_status query_shapes(const Operator& op, const DLTensor* const* tensors,
                            halyard_shape* const* shapes, const void* params) {
  Call call(*op.signature);
  HALYARD_TRY(describe(call, tensors, params, Outputs::inferred));
  for (int t = 0; t < op.signature->tensors.count; ++t) {
    if (op.signature->tensors[t].role != Role::output) continue;
    if (halyard_shape* shape = shapes != nullptr ? *shapes++ : nullptr)
      *shape = output_shape(call, t);
  }
  return HALYARD_OK;
}

halyard_status query_workspace(const Operator& op, const halyard_context* context,
                               const DLTensor* const* tensors, size_t* bytes, const void* params) {
  Call call(*op.signature);
  if (bytes == nullptr) return call.error().add("bytes is null").invalid();
  HALYARD_TRY(describe(call, tensors, params, Outputs::inferred));
  *bytes = 0;
  if (is_empty(call)) return HALYARD_OK;
  // The strided kernel has the same schedule, and so the same need.
  Kernel kernel = nullptr;
  HALYARD_TRY(find_kernel(op, call, call.key & ~kStridedKey, kernel));
  return workspace_size(call, kernel, context, bytes);
}

const Operator* find_operator(const char* library, std::span<const Operator> ops, int32_t index,
                              const DLTensor* const* tensors) {
  if (index < 0 || static_cast<size_t>(index) >= ops.size()) {
    Message(library).add("there is no operator %d: this library has %zu", index, ops.size());
    return nullptr;
  }
  if (tensors == nullptr) {
    Message(library).add("tensors is null");
    return nullptr;
  }
  return &ops[index];
}

}  // namespace halyard::runtime
