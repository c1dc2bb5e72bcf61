// All that the runtime needs of an operating system, beyond ISO C's malloc, string and math
// functions. Each system has a file in os/.
#pragma once

#include <array>
#include <atomic>
#include <cstdarg>
#include <cstddef>
#include <cstdint>

#include "runtime/backend.h"

namespace halyard::runtime::os {

struct Machine {
  int threads = 1;          // how many CPUs this process may use
  int64_t cache_bytes = 0;  // of the last level, or 0 if that is not known
  // Only the system can tell which of AArch64's extensions there are.
  bool has_dot = false, has_i8mm = false, has_bf16 = false;
};
// Not thread-safe.
Machine describe_machine();
// Whether this process may use AMX, on a CPU that has it.
bool request_amx();
// Null if it is not set.
const char* environment_variable(const char* name);

// Since some moment in the past.
int64_t nanoseconds();

// A worker runs on any of the machine's CPUs, and takes no signals. It must stay where it is.
struct Worker {
  void (*body)(Worker& self);
  void* handle;
};
bool start(Worker& worker);
void join(Worker& worker);

// A futex. The first returns at once if the word has another value, and may return for no reason.
void sleep_while(std::atomic<int32_t>& word, int32_t value);
void wake(std::atomic<int32_t>& word);

// The function will be called in the child of each fork.
void after_fork(void (*function)());
// The function will be called before this library's code is unloaded. Where that is no time to join
// threads, the code is never unloaded instead. There is only one such function.
void before_unload(void (*function)());

// For large data that is read often. It is aligned to a cache line, or null.
void* allocate_pages(size_t bytes);
void free_pages(void* memory, size_t bytes);

class File {
 public:
  File() = default;
  ~File();
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  // Each returns null, or why it failed. The size is negative if this is no regular file, and the
  // count is 0 at its end. The path is in UTF-8.
  const char* open(const char* path, int64_t& size);
  const char* read(int64_t offset, size_t most, char* to, size_t& count);

 private:
  [[maybe_unused]] intptr_t handle_ = -1;
  [[maybe_unused]] std::array<char, 200> cause_{};
};

// These four are only on systems that have GPUs. The first two give the name of the driver's shared
// library, and that library or null.
const char* driver_name(Backend gpu);
void* open_driver(Backend gpu);
void* find_symbol(void* library, const char* name);
bool is_readable(const void* address);

// vsnprintf, which Windows' C runtimes do not agree on.
int format(char* to, size_t room, const char* text, va_list arguments);

}  // namespace halyard::runtime::os
