// WebAssembly in a C or C++ program. Emscripten and WASI differ in errno, in the flags of open()
// and in their clocks, so this uses none of those, and either can link it. A program that is built
// without threads has one CPU, and a pthread_create that fails.
#include <pthread.h>
#include <unistd.h>

#include <bit>
#include <cstdio>
#include <ctime>

#include "runtime/os/wasm.h"

namespace halyard::runtime::os {

Machine describe_machine() { return {static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN))}; }

int64_t nanoseconds() {
  timespec now{};
  timespec_get(&now, TIME_UTC);
  return (now.tv_sec * 1'000'000'000) + now.tv_nsec;
}

bool start(Worker& worker) {
  const auto run = [](void* self) -> void* {
    return run_worker(*static_cast<Worker*>(self)), self;
  };
  pthread_t thread{};
  return pthread_create(&thread, nullptr, run, &worker) == 0;
}

File::~File() {
  if (handle_ != -1) fclose(std::bit_cast<FILE*>(handle_));
}

const char* File::open(const char* path, int64_t& size) {
  FILE* file = fopen(path, "rb");
  if (file == nullptr) return "it is missing or forbidden";
  handle_ = std::bit_cast<intptr_t>(file);
  // A directory opens, but cannot be read.
  const bool is_regular =
      (fgetc(file) != EOF || ferror(file) == 0) && fseeko(file, 0, SEEK_END) == 0;
  size = is_regular ? ftello(file) : -1;
  return nullptr;
}

const char* File::read(int64_t offset, size_t most, char* to, size_t& count) {
  FILE* file = std::bit_cast<FILE*>(handle_);
  if (fseeko(file, offset, SEEK_SET) != 0) return "it cannot seek";
  count = fread(to, 1, most, file);
  return ferror(file) != 0 ? "the host gives an error" : nullptr;
}

}  // namespace halyard::runtime::os
