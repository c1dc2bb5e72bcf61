// The first NVIDIA GPU, through the driver's API.
#pragma once

#include <cuda.h>

#include <bit>

#include "device.h"

class Cuda final : public Device {
 public:
  Cuda() {
    CUdevice device = 0;
    CUcontext primary = nullptr;
    ok(cuInit(0));
    ok(cuDeviceGet(&device, 0));
    ok(cuDevicePrimaryCtxRetain(&primary, device));
    ok(cuCtxSetCurrent(primary));
    ok(cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING));
    type = kDLCUDA;
    context.cuda_stream = stream_;
    check(llm_warm_up(&context, kDLCUDA));
  }

  void* allocate(size_t bytes) override {
    CUdeviceptr memory = 0;
    ok(cuMemAlloc(&memory, std::max<size_t>(bytes, 1)));
    return std::bit_cast<void*>(memory);
  }
  void release(void* memory) override { cuMemFree(reinterpret_cast<CUdeviceptr>(memory)); }
  void copy_in(void* to, const void* from, size_t bytes) override {
    ok(cuMemcpyHtoDAsync(reinterpret_cast<CUdeviceptr>(to), from, bytes, stream_));
  }
  void copy_out(void* to, const void* from, size_t bytes) override {
    ok(cuMemcpyDtoHAsync(to, reinterpret_cast<CUdeviceptr>(from), bytes, stream_));
    ok(cuStreamSynchronize(stream_));
  }

  std::function<void()> record(std::function<void()> calls) override {
    CUgraph graph = nullptr;
    CUgraphExec replay = nullptr;
    ok(cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_GLOBAL));
    calls();
    ok(cuStreamEndCapture(stream_, &graph));
    ok(cuGraphInstantiateWithFlags(&replay, graph, 0));
    return [=, this] { ok(cuGraphLaunch(replay, stream_)); };
  }

 private:
  static void ok(CUresult result) {
    if (result == CUDA_SUCCESS) return;
    const char* name = "an unknown error";
    cuGetErrorName(result, &name);
    throw std::runtime_error(std::string("CUDA gave ") + name);
  }

  CUstream stream_ = nullptr;
};
