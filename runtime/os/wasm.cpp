// What WebAssembly has whoever its host is.
#include "runtime/os/wasm.h"

#include <climits>
#include <cstdio>
#include <cstdlib>

namespace halyard::runtime::os {
namespace {

thread_local bool is_worker = false;

}  // namespace

void run_worker(Worker& worker) {
  is_worker = true;
  worker.body(worker);
}

bool request_amx() { return false; }

const char* environment_variable(const char*) { return nullptr; }

// A browser's main thread may not sleep, and neither may any thread whose memory is not shared.
void sleep_while(std::atomic<int32_t>& word, int32_t value) {
  if (is_worker) __builtin_wasm_memory_atomic_wait32(reinterpret_cast<int*>(&word), value, -1);
}

void wake(std::atomic<int32_t>& word) {
  __builtin_wasm_memory_atomic_notify(reinterpret_cast<int*>(&word), INT_MAX);
}

// The workers end with the instance.
void join(Worker&) {}
void after_fork(void (*)()) {}
void before_unload(void (*)()) {}

void* allocate_pages(size_t bytes) {
  void* memory = nullptr;
  return posix_memalign(&memory, 64, bytes) == 0 ? memory : nullptr;
}

void free_pages(void* memory, size_t) { free(memory); }

int format(char* to, size_t room, const char* text, va_list arguments) {
  return vsnprintf(to, room, text, arguments);
}

}  // namespace halyard::runtime::os
