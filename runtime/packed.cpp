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
class Survey final : public GpuHost {
 public:
  Verdict plan(Frame&, const Plan& plan) override {
    found = plan;
    return Verdict::stop;
  }
  bool accepts(const Needs& needs) override { return needs.is_last; }
  void launch(const Launch&) override {}

  Plan found{};
};

halyard_status survey(const Call& call, const GpuKernel& kernel, Plan& plan, size_t& bytes) {
  Survey host;
  HALYARD_TRY(rehearse(call, kernel.kernel, host));
  plan = host.found;
  if (*plan.refusal != '\0') return call.error().add("%s", plan.refusal).unsupported();
  if (plan.packed_bytes < 0) return refuse_packing(call);
  constexpr int64_t kExtra = sizeof(Label) + kScratchAlignment;
  bytes = to_size(plan.packed_bytes + (kernel.driver == nullptr ? kExtra : 0));
  return HALYARD_OK;
}

}  // namespace

halyard_status describe_packed(Call& call, const DLTensor* const* tensors, const void* params,
                               Backend& backend) {
  if (call.signature.packable == 0)
    return call.error().add("there is no constant to pack").unsupported();
  HALYARD_TRY(describe(call, tensors, params, Outputs::inferred));
  HALYARD_TRY(find_backend(call, backend));
  for (const ParamSpec& param : call.signature.params) {
    if (param.kind != ParamKind::packed) continue;
    call.symbols[param.symbol] = 1;
    call.key |= selector_key(param.selector, 1);
  }
  if (backend != Backend::cpu) call.key &= ~kStridedKey;
  return HALYARD_OK;
}

halyard_status packed_size(const Call& call, const GpuKernel& kernel, size_t& bytes) {
  Plan plan{};
  return survey(call, kernel, plan, bytes);
}

halyard_status pack(Call& call, const GpuKernel& kernel, const halyard_context& context,
                    void* memory, size_t bytes) {
  Plan plan{};
  size_t needed = 0;
  HALYARD_TRY(survey(call, kernel, plan, needed));
  if (memory == nullptr) return call.error().add("the memory to pack into is null").invalid();
  if (bytes < needed) {
    return call.error()
        .add("the memory has %zu bytes, and %s packs into %zu", bytes, constant_name(call), needed)
        .invalid();
  }
  if (kernel.driver != nullptr) {
    return with_gpu(kernel.driver, call.subject(), context, [&](Gpu& gpu) {
      uintptr_t address = 0;
      HALYARD_TRY(check_memory_of_constants(call, &gpu));
      HALYARD_TRY(
          locate_aligned(call, gpu, {"the packed memory", memory, 0, needed, true, true}, address));
      HALYARD_TRY(check_apart(call, "the memory to pack into", address, needed));
      HALYARD_TRY(pack_on_gpu(call, kernel, gpu, memory));
      HALYARD_TRY(gpu.keep_order());
      return gpu.upload(memory, 0, &plan.packed_tag, sizeof plan.packed_tag);
    });
  }

  HALYARD_TRY(check_memory_of_constants(call, nullptr));
  HALYARD_TRY(
      check_apart(call, "the memory to pack into", reinterpret_cast<uintptr_t>(memory), needed));
  const Label label{kMagic, plan.packed_tag, offset_of_values(memory)};
  HALYARD_TRY(pack_on_cpu(call, kernel.kernel, context, static_cast<char*>(memory) + label.offset));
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
      .add("its schedule does not pack %s, and reads it as it is", constant_name(call))
      .unsupported();
}

}  // namespace halyard::runtime
