// Linux, with glibc, musl or Android's Bionic. Android's is compiled with musl's headers, so this
// file and posix.cpp use only those types and constants on which the two agree for AArch64.
#include <linux/futex.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <ctime>

#include "runtime/os.h"
#include "runtime/os/posix.h"

namespace halyard::runtime::os {
namespace {

cpu_set_t allowed_cpus;

}  // namespace

Machine describe_machine() {
  Machine machine;
  // Linux keeps a mask for each thread, and either this one or the main one may be pinned.
  cpu_set_t main_thread;
  if (sched_getaffinity(0, sizeof allowed_cpus, &allowed_cpus) == 0 &&
      sched_getaffinity(getpid(), sizeof main_thread, &main_thread) == 0) {
    CPU_OR(&allowed_cpus, &allowed_cpus, &main_thread);
    machine.threads = CPU_COUNT(&allowed_cpus);
  } else if (errno == EINVAL) {
    machine.threads = CPU_SETSIZE;  // the machine has more than the mask can hold
  }
#ifdef _SC_LEVEL3_CACHE_SIZE
  machine.cache_bytes = sysconf(_SC_LEVEL3_CACHE_SIZE);
#endif
  // HWCAP_ASIMDDP, HWCAP2_I8MM and HWCAP2_BF16, which older headers lack.
  machine.has_dot = (getauxval(AT_HWCAP) & (1 << 20)) != 0;
  machine.has_i8mm = (getauxval(AT_HWCAP2) & (1 << 13)) != 0;
  machine.has_bf16 = (getauxval(AT_HWCAP2) & (1 << 14)) != 0;
  return machine;
}

bool request_amx() {
#ifdef SYS_arch_prctl
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

int64_t nanoseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (now.tv_sec * 1'000'000'000) + now.tv_nsec;
}

// This undoes any pinning of the thread that started it.
void prepare_worker() { sched_setaffinity(0, sizeof allowed_cpus, &allowed_cpus); }

void sleep_while(std::atomic<int32_t>& word, int32_t value) {
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, nullptr);
}

void wake(std::atomic<int32_t>& word) { syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX); }

void prefer_huge_pages(void* memory, size_t bytes) { madvise(memory, bytes, MADV_HUGEPAGE); }

}  // namespace halyard::runtime::os
