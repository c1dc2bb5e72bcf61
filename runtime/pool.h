// The threads that a library starts when its caller brings none.
#pragma once

#include <cstdint>

namespace halyard::runtime {

constexpr int kMaxThreads = 256;

// A halyard_parallel_for. The caller takes part. While the pool serves one caller, any other runs
// its tasks on its own thread.
void pool_parallel_for(void* unused, int32_t count, void (*task)(void*, int32_t), void* closure);

// Whether a brief call would be over before the pool could help. One that goes without the pool for
// that reason says when it ends.
bool pool_is_too_slow();
void note_call_without_pool();

}  // namespace halyard::runtime
