#include "generators/internal/device.h"

#include "base/text.h"
#include "runtime/os.h"

namespace halyard::internal {
namespace {

using runtime::Backend;

// No context stays current, so that any thread may use it.
class Cuda final : public Device {
 public:
  explicit Cuda(void* library) : Device(Backend::cuda, library) {
    constexpr unsigned kNonBlocking = 1, kL2CacheSize = 38;
    std::array<char, 256> text{};
    void* popped = nullptr;
    must("cuInit", 0);
    must("cuDeviceGetName", text.data(), static_cast<int>(text.size()), 0);
    name = text.data();
    int l2_bytes = 0;
    must("cuDeviceGetAttribute", &l2_bytes, kL2CacheSize, 0);
    cache_bytes = l2_bytes;
    must("cuCtxCreate_v2", &driver_context, 0, 0);
    must("cuStreamCreate", &context.cuda_stream, kNonBlocking);
    must("cuCtxPopCurrent_v2", &popped);
  }
  // NOLINTNEXTLINE(bugprone-exception-escape): a driver that makes contexts can destroy them
  ~Cuda() override { call("cuCtxDestroy_v2", driver_context); }

  std::shared_ptr<void> allocate(size_t bytes) override {
    void* memory = nullptr;
    check("cuMemAlloc", in_context("cuMemAlloc_v2", &memory, std::max<size_t>(bytes, 1)));
    return {memory, [this](void* p) { in_context("cuMemFree_v2", p); }};
  }

  void upload(void* to, size_t offset, const void* from, size_t bytes) override {
    copy("cuMemcpyHtoDAsync_v2", static_cast<char*>(to) + offset, from, bytes);
  }

  void download(void* to, void* from, size_t offset, size_t bytes) override {
    copy("cuMemcpyDtoHAsync_v2", to, static_cast<char*>(from) + offset, bytes);
  }

  void wait() override {
    check("cuStreamSynchronize", in_context("cuStreamSynchronize", context.cuda_stream));
  }

 private:
  template <class... Arguments>
  int in_context(const char* function, Arguments... arguments) const {
    void* popped = nullptr;
    call("cuCtxPushCurrent_v2", driver_context);
    const int error = call(function, arguments...);
    call("cuCtxPopCurrent_v2", &popped);
    return error;
  }

  void copy(const char* function, void* to, const void* from, size_t bytes) {
    check(function, in_context(function, to, from, bytes, context.cuda_stream));
    wait();
  }
};

class Opencl final : public Device {
 public:
  explicit Opencl(void* library) : Device(Backend::opencl, library) {
    constexpr unsigned kName = 0x102b, kCacheSize = 0x101e;
    void* device = first_device();
    std::array<char, 256> text{};
    call("clGetDeviceInfo", device, kName, text.size() - 1, text.data(), nullptr);
    name = text.data();
    call("clGetDeviceInfo", device, kCacheSize, sizeof cache_bytes, &cache_bytes, nullptr);
    driver_context = create("clCreateContext", nullptr, 1, &device, nullptr, nullptr);
    context.opencl_queue = create("clCreateCommandQueue", driver_context, device, uint64_t{0});
  }
  // NOLINTNEXTLINE(bugprone-exception-escape): as above
  ~Opencl() override {
    call("clFinish", context.opencl_queue);
    call("clReleaseCommandQueue", context.opencl_queue);
    call("clReleaseContext", driver_context);
  }

  std::shared_ptr<void> allocate(size_t bytes) override {
    constexpr uint64_t kReadWrite = 1;
    return {
        create("clCreateBuffer", driver_context, kReadWrite, std::max<size_t>(bytes, 1), nullptr),
        [this](void* buffer) { call("clReleaseMemObject", buffer); }};
  }

  void upload(void* to, size_t offset, const void* from, size_t bytes) override {
    if (bytes > 0)
      must("clEnqueueWriteBuffer", context.opencl_queue, to, 1, offset, bytes, from, 0, nullptr,
           nullptr);
  }

  void download(void* to, void* from, size_t offset, size_t bytes) override {
    if (bytes > 0)
      must("clEnqueueReadBuffer", context.opencl_queue, from, 1, offset, bytes, to, 0, nullptr,
           nullptr);
  }

  void wait() override { must("clFinish", context.opencl_queue); }

 private:
  template <class... Arguments>
  void* create(const char* function, Arguments... arguments) const {
    int error = 0;
    void* made = call<void*>(function, arguments..., &error);
    check(function, error);
    return made;
  }

  void* first_device() const {
    constexpr uint64_t kGpu = 4, kAny = 0xffffffff;
    std::array<void*, 16> platforms{};
    call("clGetPlatformIDs", static_cast<unsigned>(platforms.size()), platforms.data(), nullptr);
    for (const uint64_t type : {kGpu, kAny}) {
      for (void* platform : platforms) {
        void* device = nullptr;
        if (platform != nullptr && call("clGetDeviceIDs", platform, type, 1, &device, nullptr) == 0)
          return device;
      }
    }
    fail("there is no OpenCL device");
  }
};

}  // namespace

std::shared_ptr<Device> Device::open(Backend backend) {
  void* library = runtime::os::open_driver(backend);
  if (library == nullptr)
    fail("there is no {} driver ({})", info(backend).title, runtime::os::driver_name(backend));
  if (backend == Backend::cuda) return std::make_shared<Cuda>(library);
  return std::make_shared<Opencl>(library);
}

void* Device::find(const char* function) const {
  void* found = runtime::os::find_symbol(library_, function);
  if (found == nullptr) fail("the {} driver has no {}", info(backend).title, function);
  return found;
}

void Device::check(const char* function, int error) const {
  if (error == 0) return;
  const char* text = nullptr;
  if (backend == Backend::cuda) call("cuGetErrorName", error, &text);
  fail("{} failed with {}", function, text != nullptr ? text : fmt::format("error {}", error));
}

}  // namespace halyard::internal
