// Where a kernel runs.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "runtime/api.h"

namespace halyard::runtime {

enum class Backend : uint8_t { cpu, cuda, opencl };

struct BackendInfo {
  const char *name, *title;
  DLDeviceType device_type;
};
[[maybe_unused]] constexpr std::array<BackendInfo, 3> kBackends = {
    {{"cpu", "the CPU", kDLCPU}, {"cuda", "CUDA", kDLCUDA}, {"opencl", "OpenCL", kDLOpenCL}}};

constexpr const BackendInfo& info(Backend b) { return kBackends[static_cast<int>(b)]; }

// Read as an integer: the caller's DLPack may know more types than ours.
inline int32_t type_of(const DLDevice& device) {
  const int32_t type = std::bit_cast<std::array<int32_t, 2>>(device)[0];
  return type == kDLCUDAManaged ? kDLCUDA : type;
}

// False if no back end serves this type of device.
inline bool find_backend(int32_t device_type, Backend& backend) {
  for (size_t i = 0; i < kBackends.size(); ++i) {
    backend = static_cast<Backend>(i);
    if (kBackends[i].device_type == device_type) return true;
  }
  return false;
}

}  // namespace halyard::runtime
