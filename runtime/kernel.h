// The interface between the runtime and a compiled kernel. Kernels are built without Halide's
// runtime; hooks.cpp has the few functions that they call instead.
#pragma once

#include <cstdint>

#include "runtime/api.h"

namespace halyard::runtime {

// Halide's argv form. The arguments are a Frame, every symbol, every tensor, and then the tensor
// of every store. For a GPU, this is the code on the host that launches the program.
using Kernel = int (*)(void** arguments);

// halide_dimension_t and halide_buffer_t, so that the runtime builds without Halide's headers.
struct KernelAxis {
  int32_t min, extent, stride;
  uint32_t flags;
};

struct KernelBuffer {
  uint64_t device;  // the cl_mem
  const void* device_interface;
  char* host;  // the address, on the CPU or in CUDA; or the offset into the cl_mem
  uint64_t flags;
  uint32_t type;
  int32_t dimensions;
  KernelAxis* dim;  // innermost first
  void* padding;
};

// What a kernel says of itself before it touches any memory.
struct Plan {
  const char* refusal;   // why it cannot run on these sizes, or an empty string
  int64_t shared_bytes;  // scratch outside its parallel loops
  int64_t task_bytes;    // scratch for each thread inside one
  int64_t work;          // how many values it computes
  int64_t stored_bytes;  // to its outputs
  int64_t packed_bytes;  // of the stages that can be computed ahead of time; negative if none can
  uint64_t packed_tag;   // a hash of their definitions, layouts and sizes
  int32_t traits;

  // No element of a row depends on another or on its place; every element of the outputs is stored.
  static constexpr int32_t kPointwise = 1, kStoresAll = 2;
  // The rows lie along one axis, whose stride is 1, and are a multiple of kColumnMajorRows.
  static constexpr int32_t kColumnMajor = 4;
  bool is_column_major() const { return (traits & kColumnMajor) != 0; }
  bool is_pointwise() const { return (traits & kPointwise) != 0; }
  bool stores_all() const { return (traits & kStoresAll) != 0; }
};

// The runtime's answer.
enum class Verdict : int32_t { stop, run, run_streaming, pack };

// One run of one entry of a GPU program.
struct Launch {
  int32_t entry, blocks, threads, shared_bytes;
  const char* sizes;    // of each argument: '4' or '8'
  uint64_t* arguments;  // each in the low bytes of its word
};

// What one of the alternatives of a GPU schedule needs.
struct Needs {
  int32_t capability, shared_bytes;  // of the card: 80 for sm_80, and for a thread block
  int64_t workspace_bytes;
  bool is_last;
};

struct Frame;
// Runs frame->iterations of a parallel loop.
using LoopBody = int (*)(Frame* frame, int first, void* closure);

class Host {
 public:
  virtual Verdict plan(Frame& frame, const Plan& plan) = 0;

  halyard_status status = HALYARD_OK;
  int64_t parts = 1;  // the kernel is called this many times, for a part of the rows each

 protected:
  ~Host() = default;
};

class CpuHost : public Host {
 public:
  virtual void parallel_for(LoopBody body, int min, int extent, void* closure) = 0;

 protected:
  ~CpuHost() = default;
};

class GpuHost : public Host {
 public:
  virtual bool accepts(const Needs& needs) = 0;
  virtual void launch(const Launch& launch) = 0;

 protected:
  ~GpuHost() = default;
};

// Halide's user context. Each thread has its own.
struct Frame {
  Host* host;
  char* scratch;
  char* packed;        // outside parallel loops
  int iterations = 0;  // inside one
};

// With 32-bit addresses, a size that is too large becomes one that no allocation can have.
constexpr size_t to_size(int64_t bytes) {
  return static_cast<uint64_t>(bytes) > SIZE_MAX ? SIZE_MAX : bytes;
}

constexpr int kColumnMajorRows = 32;
constexpr int kScratchAlignment = 64;
// The bytes in a GPU's widest load or store.
constexpr int kGpuAlignment = 16;
// Packed memory on a GPU starts with Plan::packed_tag, in a cache line of its own.
constexpr int kGpuTagBytes = 128;
constexpr int kMaxGpuArguments = 128;
constexpr int kMaxGpuEntries = 192;

}  // namespace halyard::runtime
