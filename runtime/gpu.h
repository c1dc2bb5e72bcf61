// What CUDA and OpenCL have in common. Their drivers are loaded on first use.
#pragma once

#include "runtime/call.h"

namespace halyard::runtime {

// A kernel's code for the device: the source, the name of each entry, an empty name, and another
// source or nothing, each with its terminator. The other is for sm_75, or for OpenCL without f64.
using Program = const char*;

// The bytes of the caller's memory that a tensor spans.
struct Range {
  const char* name;
  void* data;  // a pointer or a cl_mem
  uint64_t begin, bytes;
  bool read, written;
};

// Where memory has no address: an object, the buffer that it is or is a part of, and its bytes
// there.
struct Region {
  const void *object, *root;
  uint64_t begin, end;

  // OpenCL leaves it undefined to write through one of two such objects while the other is in use,
  // even at other bytes: a device may keep a copy of each.
  bool aliases(const Region& other) const {
    return object != other.object && root == other.root && begin < other.end && other.begin < end;
  }
};

inline constexpr const char* kAliasedBuffers =
    "%s overlaps %s: they are in a buffer and its sub-buffer, or in sub-buffers that overlap";

constexpr int kOldestCard = 75;

struct Card {
  int capability = INT32_MAX;    // 80 for sm_80
  int shared_bytes = INT32_MAX;  // for one thread block
};

// The caller's stream or queue, with its context, for the length of one call.
class Gpu {
 public:
  // Checks that kernels can reach the range. OpenCL also makes up an address for the buffer.
  virtual halyard_status locate(const Range& range, uintptr_t& origin) = 0;
  // Whether the device has the types that the program uses.
  virtual bool can_run(Program program) = 0;
  // Makes this the program that launch() runs. Only its first use in a context takes any time.
  virtual halyard_status load(Program program) = 0;
  // These two are for after that.
  virtual Card card() { return {}; }
  virtual halyard_status launch(const Launch& launch) = 0;
  // Frees all that load() has made in this context.
  virtual void release() = 0;

  // The rest are for models and packing. Memory is a pointer or a cl_mem, and copies wait.
  virtual halyard_status allocate(size_t bytes, void*& memory) = 0;
  virtual void deallocate(void* memory) = 0;
  virtual halyard_status upload(void* memory, size_t offset, const void* data, size_t bytes) = 0;
  virtual halyard_status download(void* data, void* memory, size_t offset, size_t bytes) = 0;
  // Makes later launches wait for the earlier ones, where they would not.
  virtual halyard_status keep_order() { return HALYARD_OK; }
  virtual Region region_of(void* /*memory*/) { return {}; }

 protected:
  ~Gpu() = default;
};

struct Job {
  const char* subject;  // for messages
  const halyard_context& context;
  halyard_status (*run)(Gpu& gpu, void* closure);
  void* closure;
};

using Driver = halyard_status (*)(const Job& job);
halyard_status cuda_driver(const Job& job);
halyard_status opencl_driver(const Job& job);

// Calls f(Gpu&).
template <class F>
halyard_status with_gpu(Driver driver, const char* subject, const halyard_context& context, F f) {
  return driver(
      {subject, context, [](Gpu& gpu, void* self) { return (*static_cast<F*>(self))(gpu); }, &f});
}

struct GpuKernel {
  Driver driver;
  Kernel kernel;
  Program program;
};

// After describe(), if the call is not empty.
halyard_status run_on_gpu(Call& call, const GpuKernel& kernel, const halyard_context& context);

// For memory that is no tensor's. Gives its address, or the one that OpenCL has made up.
halyard_status locate_aligned(const Call& call, Gpu& gpu, const Range& range, uintptr_t& address);
// Runs only the launches that pack the operator's constants.
halyard_status pack_on_gpu(const Call& call, const GpuKernel& kernel, Gpu& gpu, void* memory);

// This needs no driver.
halyard_status gpu_workspace(const Call& call, Kernel kernel, size_t& bytes);

}  // namespace halyard::runtime
