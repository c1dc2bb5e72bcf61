#include "runtime/gpu.h"

#include <algorithm>

#include "runtime/packed.h"

namespace halyard::runtime {
namespace {

class Planner : public GpuHost {
 public:
  explicit Planner(const Call& call) : call_(call) {}

  Verdict plan(Frame&, const Plan& plan) override {
    if (*plan.refusal != '\0') status = call_.error().add("%s", plan.refusal).unsupported();
    bytes = std::max<size_t>(bytes, plan.shared_bytes);
    return Verdict::stop;
  }
  // The workspace is to be enough for whichever the card takes.
  bool accepts(const Needs& needs) override {
    bytes = std::max<size_t>(bytes, needs.workspace_bytes);
    return needs.is_last;
  }
  void launch(const Launch&) override {}

  size_t bytes = 0;

 protected:
  const Call& call_;
};

class Launcher final : public Planner {
 public:
  Launcher(const Call& call, Gpu& gpu, const halyard_context& context)
      : Planner(call), gpu_(gpu), context_(context) {}

  Verdict plan(Frame& frame, const Plan& plan) override {
    Planner::plan(frame, plan);
    if (status == HALYARD_OK && bytes > 0) status = check_workspace();
    if (status == HALYARD_OK && call_.packed != nullptr) status = check_packed(plan);
    frame.packed = static_cast<char*>(const_cast<void*>(call_.packed));
    frame.scratch = static_cast<char*>(context_.workspace);
    return status == HALYARD_OK ? Verdict::run : Verdict::stop;
  }

  bool accepts(const Needs& needs) override {
    const Card card = gpu_.card();
    const size_t given = context_.workspace != nullptr ? context_.workspace_size : 0;
    if (needs.capability <= card.capability && needs.shared_bytes <= card.shared_bytes)
      return needs.is_last || static_cast<size_t>(needs.workspace_bytes) <= given;
    if (needs.is_last) {
      status = call_.error()
                   .add(
                       "this schedule needs sm_%d and %d bytes of shared memory, and the GPU is "
                       "sm_%d with %d",
                       std::max(needs.capability, kOldestCard), needs.shared_bytes, card.capability,
                       card.shared_bytes)
                   .unsupported();
    }
    return false;
  }

  void launch(const Launch& launch) override {
    if (status == HALYARD_OK) status = gpu_.launch(launch);
  }

 private:
  halyard_status check_workspace() {
    if (context_.workspace == nullptr) {
      return call_.error()
          .add("this call needs a workspace of %zu bytes on the GPU, and allocates none", bytes)
          .invalid();
    }
    HALYARD_TRY(check_workspace_size(call_, context_, bytes));
    HALYARD_TRY(locate_aligned(
        call_, gpu_, {"the workspace", context_.workspace, 0, bytes, true, true}, workspace_));
    return check_apart(call_, "the workspace", workspace_, bytes);
  }

  halyard_status check_packed(const Plan& plan) {
    if (plan.packed_bytes < 0) return refuse_packing(call_);
    const auto size = static_cast<size_t>(plan.packed_bytes);
    uintptr_t address = 0;
    HALYARD_TRY(locate_aligned(
        call_, gpu_, {"packed", const_cast<void*>(call_.packed), 0, size, true, false}, address));
    if (address < workspace_ + bytes && workspace_ < address + size)
      return call_.error().add("the workspace overlaps packed").invalid();
    return check_apart(call_, "packed", address, size);
  }

  uintptr_t workspace_ = 0;
  Gpu& gpu_;
  const halyard_context& context_;
};

class Packer final : public GpuHost {
 public:
  Packer(Gpu& gpu, void* memory) : gpu_(gpu), memory_(memory) {}

  Verdict plan(Frame& frame, const Plan&) override {
    frame.packed = static_cast<char*>(memory_);
    return Verdict::pack;
  }
  bool accepts(const Needs& needs) override { return needs.is_last; }
  void launch(const Launch& launch) override {
    if (status == HALYARD_OK) status = gpu_.launch(launch);
  }

 private:
  Gpu& gpu_;
  void* memory_;
};

halyard_status load(const Call& call, Gpu& gpu, Program program) {
  if (gpu.can_run(program)) return gpu.load(program);
  return call.error().add("this kernel computes in f64, which the device lacks").unsupported();
}

}  // namespace

halyard_status locate_aligned(const Call& call, Gpu& gpu, const Range& range, uintptr_t& address) {
  HALYARD_TRY(gpu.locate(range, address));
  if (address == 0) address = reinterpret_cast<uintptr_t>(range.data);
  if (address % kGpuAlignment == 0) return HALYARD_OK;
  return call.error().add("%s is not aligned to %d bytes", range.name, kGpuAlignment).invalid();
}

halyard_status pack_on_gpu(const Call& call, const GpuKernel& kernel, Gpu& gpu, void* memory) {
  HALYARD_TRY(load(call, gpu, kernel.program));
  Packer packer(gpu, memory);
  return run_once(call, kernel.kernel, packer);
}

halyard_status run_on_gpu(Call& call, const GpuKernel& kernel, const halyard_context& context) {
  return with_gpu(kernel.driver, call.subject(), context, [&](Gpu& gpu) {
    HALYARD_TRY(check_memory(call, &gpu));
    HALYARD_TRY(load(call, gpu, kernel.program));
    Launcher launcher(call, gpu, context);
    return run(call, kernel.kernel, launcher);
  });
}

halyard_status gpu_workspace(const Call& call, Kernel kernel, size_t& bytes) {
  Planner planner(call);
  HALYARD_TRY(rehearse(call, kernel, planner));
  bytes = planner.bytes;
  return HALYARD_OK;
}

}  // namespace halyard::runtime
