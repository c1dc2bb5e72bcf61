// A GPU with a context and a stream of its own, as an application would bring them. It is for
// the program and the tests, and needs no SDK.
#pragma once

#include <memory>
#include <string>

#include "runtime/backend.h"

namespace halyard::internal {

class Device {
 public:
  // CUDA's first device; OpenCL's first GPU, or else its first device. Throws if there is none.
  static std::shared_ptr<Device> open(runtime::Backend backend);
  virtual ~Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  // A pointer or a cl_mem, which must not outlive the device.
  virtual std::shared_ptr<void> allocate(size_t bytes) = 0;
  // Each goes after what is in the stream, and waits.
  virtual void upload(void* to, size_t offset, const void* from, size_t bytes) = 0;
  virtual void download(void* to, void* from, size_t offset, size_t bytes) = 0;
  // Until the stream is empty.
  virtual void wait() = 0;

  // Any function of the driver. The arguments must have the sizes that it declares.
  template <class Result = int, class... Arguments>
  Result call(const char* function, Arguments... arguments) const {
    return reinterpret_cast<Result (*)(Arguments...)>(find(function))(arguments...);
  }
  // Throws unless it returns 0.
  template <class... Arguments>
  void must(const char* function, Arguments... arguments) const {
    check(function, call(function, arguments...));
  }

  const runtime::Backend backend;
  std::string name;
  int64_t cache_bytes = 0;                         // its last level
  halyard_context context = HALYARD_CONTEXT_INIT;  // with the stream or the queue
  void* driver_context = nullptr;

 protected:
  Device(runtime::Backend backend, void* library) : backend(backend), library_(library) {}
  void check(const char* function, int error) const;

 private:
  void* find(const char* function) const;

  void* library_;
};

}  // namespace halyard::internal
