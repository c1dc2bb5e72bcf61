#include "base/kernel_file.h"

#include <dlfcn.h>

#include "base/text.h"

namespace halyard::internal {

runtime::GpuKernel KernelFile::load(runtime::Backend backend) const {
  void* handle = dlopen(absolute(library).c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = handle != nullptr ? dlsym(handle, (function + "_argv").c_str()) : nullptr;
  if (entry == nullptr) fail("cannot load a kernel: {}", dlerror());
  const auto kernel = reinterpret_cast<runtime::Kernel>(entry);
  if (backend == runtime::Backend::cpu) return {nullptr, kernel, nullptr};
  return {backend == runtime::Backend::cuda ? runtime::cuda_driver : runtime::opencl_driver, kernel,
          static_cast<runtime::Program>(dlsym(handle, (function + "_program").c_str()))};
}

}  // namespace halyard::internal
