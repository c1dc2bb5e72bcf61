// A problem with its data on a machine, and the kernels that are to compute it.
#pragma once

#include <span>

#include "base/kernel_file.h"
#include "generators/internal/device.h"
#include "generators/internal/measure/problem.h"
#include "runtime/library.h"

namespace halyard::internal {

struct Machine {
  runtime::Backend backend = runtime::Backend::cpu;
  runtime::Isa isa = runtime::Isa::baseline;  // that the kernels need
  int threads = 0;                            // or one for each CPU
};

class Rig {
 public:
  // The first kernel packs the constant for all of them, as in a library.
  Rig(const Problem& problem, const Machine& machine, const std::vector<KernelFile>& kernels);

  // Gives the inputs their first values, and poisons the outputs and the workspace.
  void reset();
  // Only the tensors that are read and also written.
  void restore();
  // Returns when the work is done.
  void call(size_t kernel, int64_t times);
  // A tensor as it is now.
  std::span<const char> contents(int tensor);
  // Whether an input still has its first values.
  bool is_intact(int tensor);

 private:
  struct Memory {
    size_t bytes = 0;
    std::shared_ptr<char> host;
    std::shared_ptr<void> device;

    void* address() const { return device ? device.get() : host.get(); }
    std::span<char> span() const { return {host.get(), bytes}; }
  };

  Memory allocate(size_t bytes) const;
  void upload(const Memory& memory) const;
  runtime::Operator with(size_t kernel) const;

  const Problem& problem_;
  CallArguments arguments_;
  runtime::Call call_;
  std::shared_ptr<Device> device_;
  std::vector<runtime::Variant> variants_;  // one for each kernel
  std::vector<Memory> tensors_;
  Memory workspace_, packed_;
  halyard_context context_ = HALYARD_CONTEXT_INIT;
};

}  // namespace halyard::internal
