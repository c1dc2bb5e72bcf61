// macOS and iOS, which have neither CUDA nor a supported OpenCL.
#include <pthread.h>
#include <sys/sysctl.h>

#include <ctime>

#include "runtime/os.h"
#include "runtime/os/posix.h"

namespace halyard::runtime::os {
namespace {

// 0 if this version of the system does not know it. Some have 32 bits, and some 64.
int64_t property(const char* name) {
  int64_t value = 0;
  size_t size = sizeof value;
  return sysctlbyname(name, &value, &size, nullptr, 0) == 0 ? value : 0;
}

// The system's futex was private until 2024, so each cache line of words shares one of these.
struct Sleepers {
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t woken = PTHREAD_COND_INITIALIZER;
};
constinit std::array<Sleepers, 64> all_sleepers;

Sleepers& sleepers_on(const void* word) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] { after_fork([] { all_sleepers = {}; }); });
  return all_sleepers[reinterpret_cast<uintptr_t>(word) / 64 % all_sleepers.size()];
}

}  // namespace

Machine describe_machine() {
  // An efficiency core would hold up each call, so these are the performance cores.
  const int64_t fast = property("hw.perflevel0.logicalcpu");
  return {static_cast<int>(fast > 0 ? fast : property("hw.logicalcpu")),
          property("hw.perflevel0.l2cachesize"), property("hw.optional.arm.FEAT_DotProd") != 0,
          property("hw.optional.arm.FEAT_I8MM") != 0, property("hw.optional.arm.FEAT_BF16") != 0};
}

bool request_amx() { return false; }

int64_t nanoseconds() { return static_cast<int64_t>(clock_gettime_nsec_np(CLOCK_UPTIME_RAW)); }

// Threads of a lower class are kept on the efficiency cores.
void prepare_worker() { pthread_set_qos_class_self_np(QOS_CLASS_USER_INITIATED, 0); }

void sleep_while(std::atomic<int32_t>& word, int32_t value) {
  Sleepers& sleepers = sleepers_on(&word);
  pthread_mutex_lock(&sleepers.mutex);
  if (word.load() == value) pthread_cond_wait(&sleepers.woken, &sleepers.mutex);
  pthread_mutex_unlock(&sleepers.mutex);
}

void wake(std::atomic<int32_t>& word) {
  Sleepers& sleepers = sleepers_on(&word);
  pthread_mutex_lock(&sleepers.mutex);
  pthread_cond_broadcast(&sleepers.woken);
  pthread_mutex_unlock(&sleepers.mutex);
}

void prefer_huge_pages(void*, size_t) {}

}  // namespace halyard::runtime::os
