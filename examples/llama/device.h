// Where the model's memory is, and where its kernels run. A CPU releases nothing.
#pragma once

#include <cstring>
#include <functional>
#include <utility>

#include "system.h"
#include "tensor.h"

class Device {
 public:
  virtual ~Device() = default;

  virtual void* allocate(size_t bytes) = 0;
  virtual void release(void* /*memory*/) {}
  virtual void copy_in(void* to, const void* from, size_t bytes) = 0;
  // Waits for the work before it.
  virtual void copy_out(void* to, const void* from, size_t bytes) = 0;
  // Returns a faster way to repeat some calls with the very same arguments, if there is one.
  virtual std::function<void()> record(std::function<void()> calls) { return calls; }

  Tensor empty(const std::vector<int64_t>& shape, DLDataType dtype) {
    return {shape, dtype, allocate(Tensor(shape, dtype).bytes()), type};
  }

  Tensor upload(const Tensor& compact) {
    const Tensor there = empty(compact.shape(), compact.dtype());
    copy_in(there.data(), compact.data(), compact.bytes());
    return there;
  }

  DLDeviceType type = kDLCPU;
  halyard_context context = HALYARD_CONTEXT_INIT;
};

class Cpu final : public Device {
 public:
  explicit Cpu(int threads) { context.threads = threads; }

  void* allocate(size_t bytes) override {
    bytes = (bytes + 63) / 64 * 64;
    if (bytes > left_) {
      left_ = std::max(bytes, size_t{256} << 20);
      next_ = allocate_pages(left_);
    }
    left_ -= bytes;
    return std::exchange(next_, static_cast<char*>(next_) + bytes);
  }
  void copy_in(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }
  void copy_out(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }

 private:
  void* next_ = nullptr;
  size_t left_ = 0;
};
