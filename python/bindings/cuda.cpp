#include "python/bindings/cuda.h"

#include "runtime/modules.h"

namespace halyard::python {
namespace {

// CU_STREAM_LEGACY is 1, and CU_STREAM_PER_THREAD is 2.
constexpr uintptr_t kLastDefaultStream = 2;

struct Driver {
  Driver() {
    void* library = runtime::os::open_driver(runtime::Backend::cuda);
    found = library != nullptr && get_device.find(library, "cuDeviceGet") &&
            retain.find(library, "cuDevicePrimaryCtxRetain") &&
            release.find(library, "cuDevicePrimaryCtxRelease_v2") &&
            push.find(library, "cuCtxPushCurrent_v2") && pop.find(library, "cuCtxPopCurrent_v2") &&
            wait.find(library, "cuStreamSynchronize");
  }

  runtime::Import<int(int*, int)> get_device{};
  runtime::Import<int(void**, int)> retain{};
  runtime::Import<int(int)> release{};
  runtime::Import<int(void*)> push{}, wait{};
  runtime::Import<int(void**)> pop{};
  bool found;
};

const Driver& driver() {
  static const Driver loaded;
  return loaded;
}

}  // namespace

// If anything fails here, the call fails too, and says why.
PrimaryContext::PrimaryContext(const halyard_context& context, DLDevice device) {
  if (device.device_type == kDLCPU ||
      reinterpret_cast<uintptr_t>(context.cuda_stream) > kLastDefaultStream)
    return;
  int handle = 0;
  void* primary = nullptr;
  if (!driver().found || driver().get_device(&handle, device.device_id) != 0 ||
      driver().retain(&primary, handle) != 0)
    return;
  if (driver().push(primary) == 0) {
    device_ = handle;
  } else {
    driver().release(handle);
  }
}

bool PrimaryContext::wait(const halyard_context& context) {
  return driver().found && driver().wait(context.cuda_stream) == 0;
}

PrimaryContext::~PrimaryContext() {
  if (device_ < 0) return;
  void* popped = nullptr;
  driver().pop(&popped);
  driver().release(device_);
}

}  // namespace halyard::python
