// A compiled kernel, which a process can load without Halide.
#pragma once

#include "base/files.h"
#include "runtime/gpu.h"

namespace halyard::internal {

struct KernelFile {
  Path library;
  std::string function;

  // For the CPU, it has no driver or program. It stays loaded, as kernels are small.
  runtime::GpuKernel load(runtime::Backend backend) const;
};

}  // namespace halyard::internal
