// The checks that concern where tensors lie.
#include "runtime/call.h"
#include "runtime/gpu.h"
#include "runtime/overlap.h"

namespace halyard::runtime {
namespace {

// The addresses of a view's first byte, and of the byte after its last.
struct Span {
  int64_t begin, end;
};

// Of the caller's first element. `data` moves on from there as a call is run in parts.
uintptr_t first_address(const View& view) {
  const DLTensor& tensor = *view.tensor;
  const uintptr_t base = view.origin != 0 ? view.origin : reinterpret_cast<uintptr_t>(tensor.data);
  return base + tensor.byte_offset;
}

Span span_of(const View& view) {
  const int size = bytes_of(view.element);
  const uint64_t begin = first_address(view) + (view.lowest * size);
  return {static_cast<int64_t>(begin), static_cast<int64_t>(begin + (view.count * size))};
}

halyard_status locate(Call& call, int t, bool wanted, Gpu* gpu, Span& span) {
  View& view = call.views[t];
  view.data = nullptr;
  view.origin = 0;
  span = {0, 0};
  if (view.tensor == nullptr || view.empty || !wanted) return HALYARD_OK;
  const DLTensor& tensor = *view.tensor;
  if (tensor.data == nullptr) return call.error().add("%s has null data", call.name(t)).invalid();
  const int size = bytes_of(view.element);
  const uint64_t begin = tensor.byte_offset + (view.lowest * size), bytes = view.count * size;
  if (gpu != nullptr) {
    const Role role = call.signature.tensors[t].role;
    HALYARD_TRY(gpu->locate(
        {call.name(t), tensor.data, begin, bytes, role != Role::output, role != Role::input},
        view.origin));
  }
  view.data = std::bit_cast<char*>(first_address(view));
  if ((first_address(view) & (size - 1)) != 0) {
    return call.error().add("%s is not aligned to its %d-byte type", call.name(t), size).invalid();
  }
  span = span_of(view);
  return HALYARD_OK;
}

bool same_elements(const View& a, const View& b) {
  bool same = a.data == b.data && a.rank == b.rank;
  for (int i = 0; same && i < a.rank; ++i) same = a.stride[i] == b.stride[i];
  return same;
}

halyard_status check_overlaps(Call& call, int t, const std::array<Span, kMaxTensors>& spans) {
  const auto& specs = call.signature.tensors;
  const View& view = call.views[t];
  if (!view.nested && overlaps_itself(view)) {
    return call.error()
        .add("%s has strides that make its own elements overlap", call.name(t))
        .invalid();
  }
  for (int other = 0; other < specs.count; ++other) {
    if (other == t || (other > t && specs[other].role != Role::input)) continue;
    if (spans[t].begin >= spans[other].end || spans[other].begin >= spans[t].end) continue;
    const bool may_be = specs[t].like == other;
    if (may_be && same_elements(view, call.views[other])) {
      call.in_place = true;
    } else if (overlaps(view, call.views[other])) {
      return call.error()
          .add("%s overlaps %s%s", call.name(t), call.name(other),
               may_be ? " without being the same view of it" : "")
          .invalid();
    }
  }
  return HALYARD_OK;
}

}  // namespace

halyard_status find_backend(const Call& call, Backend& backend) {
  int first = -1;
  int32_t wanted = kDLCPU;
  for (int t = 0; t < call.signature.tensors.count; ++t) {
    if (call.views[t].tensor == nullptr) continue;
    const int32_t type = type_of(call.views[t].tensor->device);
    if (first < 0) first = t, wanted = type;
    if (type == wanted) continue;
    return call.error()
        .add("%s is on DLPack device type %d, and %s on type %d: they must be on the same",
             call.name(t), type, call.name(first), wanted)
        .invalid();
  }
  if (find_backend(wanted, backend)) return HALYARD_OK;
  return call.error()
      .add("%s is on DLPack device type %d, which is not the CPU, CUDA or OpenCL", call.name(first),
           wanted)
      .unsupported();
}

halyard_status check_workspace_size(const Call& call, const halyard_context& context,
                                    size_t needed) {
  if (context.workspace_size >= needed) return HALYARD_OK;
  return call.error()
      .add("the workspace has %zu bytes, and this call needs %zu", context.workspace_size, needed)
      .invalid();
}

halyard_status check_apart(const Call& call, const char* title, uintptr_t address, size_t bytes) {
  for (int t = 0; t < call.signature.tensors.count; ++t) {
    const View& view = call.views[t];
    if (view.data == nullptr) continue;
    const auto [begin, end] = span_of(view);
    if (static_cast<uint64_t>(begin) < address + bytes && address < static_cast<uint64_t>(end))
      return call.error().add("%s overlaps %s", title, call.name(t)).invalid();
  }
  return HALYARD_OK;
}

halyard_status check_memory_of_constants(Call& call, Gpu* gpu) {
  Span span{};
  for (int t = 0; t < call.signature.tensors.count; ++t)
    HALYARD_TRY(locate(call, t, call.signature.is_constant(t), gpu, span));
  return HALYARD_OK;
}

halyard_status check_memory(Call& call, Gpu* gpu) {
  const auto& specs = call.signature.tensors;
  std::array<Span, kMaxTensors> spans;
  call.in_place = false;
  for (int t = 0; t < specs.count; ++t)
    HALYARD_TRY(
        locate(call, t, call.packed == nullptr || !call.signature.is_constant(t), gpu, spans[t]));
  for (int t = 0; t < specs.count; ++t) {
    if (call.views[t].data == nullptr) continue;
    if (specs[t].role != Role::input) HALYARD_TRY(check_overlaps(call, t, spans));
    call.in_place |= specs[t].role == Role::inout;
  }
  return gpu == nullptr ? check_indices(call) : HALYARD_OK;
}

}  // namespace halyard::runtime
