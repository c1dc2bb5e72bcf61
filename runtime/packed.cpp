#include "runtime/packed.h"

#include <bit>
#include <cstring>

#include "runtime/resources.h"

namespace halyard::runtime {
namespace {

// At the start of the memory. The values follow at the next aligned address.
struct Label {
  uint64_t magic, tag;
  int64_t offset;
};

constexpr uint64_t kMagic = 0x6472'6179'6c61'6821;

int64_t offset_of_values(const void* memory) {
  constexpr int64_t kLabel = sizeof(Label);
  const uintptr_t after = reinterpret_cast<uintptr_t>(memory) + kLabel;
  return kLabel + static_cast<int64_t>(-after % kScratchAlignment);
}

const char* constant_name(const Call& call) {
  const uint16_t constants = call.signature.packable;
  return std::has_single_bit(constants) ? call.name(std::countr_zero(constants)) : "the constants";
}

// Stops a kernel at its plan.
class Survey final : public Host {
 public:
  Verdict plan(Frame&, const Plan& plan) override {
    found = plan;
    return Verdict::stop;
  }

  Plan found{};
};

halyard_status survey(const Call& call, Kernel kernel, Plan& plan, size_t& bytes) {
  Survey host;
  HALYARD_TRY(rehearse(call, kernel, host));
  plan = host.found;
  if (*plan.refusal != '\0') return call.error().add("%s", plan.refusal).unsupported();
  if (plan.packed_bytes < 0)
    return call.error().add("its schedule does not pack %s", constant_name(call)).unsupported();
  bytes = sizeof(Label) + kScratchAlignment + plan.packed_bytes;
  return HALYARD_OK;
}

}  // namespace

halyard_status describe_packed(Call& call, const DLTensor* const* tensors, const void* params) {
  if (call.signature.packable == 0)
    return call.error().add("there is no constant to pack").unsupported();
  HALYARD_TRY(describe(call, tensors, params, Outputs::inferred));
  Backend backend{};
  HALYARD_TRY(find_backend(call, backend));
  if (backend != Backend::cpu) return refuse_packing(call);
  for (const ParamSpec& param : call.signature.params) {
    if (param.kind != ParamKind::packed) continue;
    call.symbols[param.symbol] = 1;
    call.key |= selector_key(param.selector, 1);
  }
  return HALYARD_OK;
}

halyard_status packed_size(const Call& call, Kernel kernel, size_t& bytes) {
  Plan plan{};
  return survey(call, kernel, plan, bytes);
}

halyard_status pack(const Call& call, Kernel kernel, const halyard_context& context, void* memory,
                    size_t bytes) {
  Plan plan{};
  size_t needed = 0;
  HALYARD_TRY(survey(call, kernel, plan, needed));
  if (memory == nullptr) return call.error().add("the memory to pack into is null").invalid();
  if (bytes < needed) {
    return call.error()
        .add("the memory has %zu bytes, and %s packs into %zu", bytes, constant_name(call), needed)
        .invalid();
  }
  char* const start = static_cast<char*>(memory);
  for (int t = 0; t < call.signature.tensors.count; ++t) {
    const View& view = call.views[t];
    if (!call.signature.is_constant(t) || view.data == nullptr) continue;
    const int size = bytes_of(view.element);
    if (view.data + (view.lowest * size) < start + needed &&
        start < view.data + ((view.lowest + view.count) * size))
      return call.error().add("the memory to pack into overlaps %s", call.name(t)).invalid();
  }

  const Label label{kMagic, plan.packed_tag, offset_of_values(memory)};
  HALYARD_TRY(pack_on_cpu(call, kernel, context, start + label.offset));
  std::memcpy(memory, &label, sizeof label);
  return HALYARD_OK;
}

halyard_status open_packed(const Call& call, const Plan& plan, char*& values) {
  Label label{};
  std::memcpy(&label, call.packed, sizeof label);
  const char* fault =
      label.magic != kMagic ? "was not written by a pack function"
      : plan.packed_bytes < 0 || label.tag != plan.packed_tag
          ? "was packed for another operator, shape, type, CPU or build of the library"
      : label.offset != offset_of_values(call.packed)
          ? "was moved by a distance that is no multiple of 64 bytes"
          : nullptr;
  if (fault != nullptr)
    return call.error().add("packed %s: pack %s again", fault, constant_name(call)).invalid();
  values = static_cast<char*>(const_cast<void*>(call.packed)) + label.offset;
  return HALYARD_OK;
}

halyard_status refuse_packing(const Call& call) {
  return call.error()
      .add("%s is packed only for the CPU: a GPU reads it as it is", constant_name(call))
      .unsupported();
}

}  // namespace halyard::runtime
