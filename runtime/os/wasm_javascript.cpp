// WebAssembly under the JavaScript module in runtime/javascript, which has these imports.
#include <cstdlib>

#include "runtime/os/wasm.h"

using halyard::runtime::os::Worker;

#define HALYARD_IMPORT(name) [[clang::import_module("halyard"), clang::import_name(name)]]

extern "C" {

HALYARD_IMPORT("threads") int halyard_threads();
HALYARD_IMPORT("milliseconds") double halyard_milliseconds();
// The thread-local variables lie just above the stack.
HALYARD_IMPORT("start") bool halyard_start(Worker* worker, void* stack_top);
// There is one file, which has the weights.
HALYARD_IMPORT("size") double halyard_file_size();
HALYARD_IMPORT("read") size_t halyard_read(double offset, size_t most, char* to);

// The module calls this once it has given the thread its stack and its thread-local variables.
[[clang::export_name("run_worker")]] void halyard_run_worker(Worker* worker) {
  run_worker(*worker);
}
}

namespace halyard::runtime::os {

Machine describe_machine() { return {halyard_threads()}; }

int64_t nanoseconds() { return static_cast<int64_t>(halyard_milliseconds() * 1e6); }

bool start(Worker& worker) {
  constexpr size_t kStackBytes = 1 << 20;
  char* memory = static_cast<char*>(allocate_pages(kStackBytes + __builtin_wasm_tls_size()));
  if (memory != nullptr && halyard_start(&worker, memory + kStackBytes)) return true;
  free(memory);
  return false;
}

File::~File() {}

const char* File::open(const char*, int64_t& size) {
  size = static_cast<int64_t>(halyard_file_size());
  return nullptr;
}

const char* File::read(int64_t offset, size_t most, char* to, size_t& count) {
  count = halyard_read(static_cast<double>(offset), most, to);
  return nullptr;
}

}  // namespace halyard::runtime::os
