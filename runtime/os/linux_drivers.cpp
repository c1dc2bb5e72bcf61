// Only a library for a GPU has this, so that no other needs libdl.
#include <dlfcn.h>
#include <sys/uio.h>
#include <unistd.h>

#include "runtime/os.h"

namespace halyard::runtime::os {

bool is_readable(const void* address) {
  char byte = 0;
  const iovec to{&byte, 1}, from{const_cast<void*>(address), 1};
  return process_vm_readv(getpid(), &to, 1, &from, 1, 0) == 1;
}

const char* driver_name(Backend gpu) {
  return gpu == Backend::cuda ? "libcuda.so.1" : "libOpenCL.so.1";
}

// An OpenCL that the application has linked or preloaded owns its handles.
void* open_driver(Backend gpu) {
  void* process = dlopen(nullptr, RTLD_NOW);
  if (gpu == Backend::opencl && dlsym(process, "clEnqueueNDRangeKernel") != nullptr) return process;
  return dlopen(driver_name(gpu), RTLD_NOW);
}

void* find_symbol(void* library, const char* name) { return dlsym(library, name); }

}  // namespace halyard::runtime::os
