// What Linux, Android, macOS and iOS have in common.
#include "runtime/os/posix.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "runtime/os.h"

namespace halyard::runtime::os {
namespace {

// musl's default is 128 KB, which a schedule that keeps its tiles on the stack could overflow.
constexpr size_t kStackBytes = 8 << 20;

std::atomic<void (*)()> on_unload;

[[gnu::destructor]] void unload() {
  if (void (*function)() = on_unload.load()) function();
}

void* run_worker(void* argument) {
  Worker& worker = *static_cast<Worker*>(argument);
  prepare_worker();
  worker.body(worker);
  return nullptr;
}

}  // namespace

const char* environment_variable(const char* name) { return getenv(name); }

bool start(Worker& worker) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  sigset_t all, old;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &old);
  pthread_t thread{};
  const bool started = pthread_create(&thread, &attributes, run_worker, &worker) == 0;
  pthread_sigmask(SIG_SETMASK, &old, nullptr);
  pthread_attr_destroy(&attributes);
  worker.handle = std::bit_cast<void*>(thread);
  return started;
}

void join(Worker& worker) { pthread_join(std::bit_cast<pthread_t>(worker.handle), nullptr); }

void after_fork(void (*function)()) { pthread_atfork(nullptr, nullptr, function); }

void before_unload(void (*function)()) { on_unload = function; }

void* allocate_pages(size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  prefer_huge_pages(memory, bytes);
  return memory;
}

void free_pages(void* memory, size_t bytes) { munmap(memory, bytes); }

File::~File() {
  if (handle_ >= 0) close(static_cast<int>(handle_));
}

const char* File::open(const char* path, int64_t& size) {
  struct stat status{};
  handle_ = ::open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (handle_ < 0 || fstat(static_cast<int>(handle_), &status) != 0) return strerror(errno);
  size = S_ISREG(status.st_mode) ? status.st_size : -1;
  return nullptr;
}

const char* File::read(int64_t offset, size_t most, char* to, size_t& count) {
  ssize_t done = 0;
  while ((done = pread(static_cast<int>(handle_), to, most, offset)) < 0) {
    if (errno != EINTR) return strerror(errno);
  }
  count = done;
  return nullptr;
}

int format(char* to, size_t room, const char* text, va_list arguments) {
  return vsnprintf(to, room, text, arguments);
}

}  // namespace halyard::runtime::os
