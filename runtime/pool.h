// The threads that a library starts when its caller brings none.
#pragma once

#include <cstdint>

namespace halyard::runtime {

constexpr int kMaxThreads = 256;

// A halyard_parallel_for. The caller takes part. While the pool serves one caller, any other runs
// its tasks on its own thread.
void pool_parallel_for(void* unused, int32_t count, void (*task)(void*, int32_t), void* closure);

}  // namespace halyard::runtime
