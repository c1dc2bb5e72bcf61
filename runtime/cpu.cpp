#include "runtime/cpu.h"

#include <pthread.h>
#include <sched.h>
#include <strings.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#ifdef __x86_64__
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

namespace halyard::runtime {
namespace {

// A CPU with AVX-512 may or may not have AVX-VNNI, so a cap at that needs a second look.
Isa detect_isa([[maybe_unused]] bool may_be_wide) {
#ifdef __x86_64__
  const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  unsigned a = 0, b = 0, c = 0, d = 0;
  __get_cpuid(1, &a, &b, &c, &d);
  if (!has(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C | bit_MOVBE)) return Isa::baseline;
  // The system must save the wide registers too.
  unsigned saved = 0;
  asm("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
  if (__get_cpuid_count(7, 0, &a, &b, &c, &d) == 0) return Isa::baseline;
  if (!has(saved, 0x06) || !has(b, bit_AVX2 | bit_BMI | bit_BMI2)) return Isa::baseline;
  const unsigned skylake = bit_AVX512F | bit_AVX512CD | bit_AVX512VL | bit_AVX512BW | bit_AVX512DQ;
  const bool wide = has(saved, 0xe6) && has(b, skylake), wide_vnni = has(c, 1U << 11);
  // AMX-BF16, AMX-TILE and AMX-INT8.
  const bool tiles = has(saved, 0x60000) && has(d, (1U << 22) | (1U << 24) | (1U << 25));
  const unsigned more = a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d) != 0 ? a : 0;
  if (!wide || !may_be_wide) return has(more, 1U << 4) ? Isa::avx_vnni : Isa::avx2;
  if (!wide_vnni) return Isa::avx512;
  if (!has(more, 1U << 5)) return Isa::avx512_vnni;
  return tiles ? Isa::amx : Isa::avx512_bf16;
#else
  // HWCAP_ASIMDDP, HWCAP2_I8MM and HWCAP2_BF16, which older headers lack.
  constexpr unsigned long kDot = 1 << 20, kI8mm = 1 << 13, kBf16 = 1 << 14;
  if ((getauxval(AT_HWCAP) & kDot) == 0) return Isa::baseline;
  if ((getauxval(AT_HWCAP2) & kI8mm) == 0) return Isa::neon_dot;
  return (getauxval(AT_HWCAP2) & kBf16) != 0 ? Isa::neon_bf16 : Isa::neon_i8mm;
#endif
}

Cpu cpu;
pthread_once_t once = PTHREAD_ONCE_INIT;

void detect() {
  // The child of a fork often goes on to pin itself, so it looks again.
  if (cpu.threads == 0) pthread_atfork(nullptr, nullptr, [] { once = PTHREAD_ONCE_INIT; });

  cpu.isa = detect_isa(true);
  const char* cap = getenv("HALYARD_ISA");
  for (size_t i = 0; cap != nullptr && i < kIsaNames.size(); ++i) {
    const auto named = static_cast<Isa>(i);
    if (strcasecmp(cap, kIsaNames[i]) != 0) continue;
    if (named == Isa::avx_vnni) cpu.isa = detect_isa(false);
    if (includes(cpu.isa, named)) cpu.isa = named;
  }

  // Linux keeps a mask for each thread, and either this one or the main one may be pinned.
  cpu_set_t main_thread;
  const bool known = sched_getaffinity(0, sizeof cpu.allowed, &cpu.allowed) == 0 &&
                     sched_getaffinity(getpid(), sizeof main_thread, &main_thread) == 0;
  if (known) CPU_OR(&cpu.allowed, &cpu.allowed, &main_thread);
  cpu.threads = std::max(
      1, known ? CPU_COUNT(&cpu.allowed) : static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN)));

  // Servers report a cache that many others share.
  cpu.cache_bytes = int64_t{32} << 20;
#ifdef _SC_LEVEL3_CACHE_SIZE
  const int64_t reported = sysconf(_SC_LEVEL3_CACHE_SIZE);
  if (reported > 0) cpu.cache_bytes = std::min(cpu.cache_bytes, reported);
#endif
}

}  // namespace

const Cpu& this_cpu() {
  pthread_once(&once, detect);
  return cpu;
}

bool may_use_amx() {
#ifdef __x86_64__
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  static std::atomic<int> answer = 0;
  if (answer.load() == 0)
    answer = syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0 ? 1 : -1;
  return answer.load() > 0;
#else
  return false;
#endif
}

uint64_t float_controls() {
#ifdef __x86_64__
  constexpr uint32_t kRaisedFlags = 0x3f;
  return __builtin_ia32_stmxcsr() & ~kRaisedFlags;
#else
  uint64_t controls = 0;
  asm volatile("mrs %0, fpcr" : "=r"(controls));
  return controls;
#endif
}

void set_float_controls(uint64_t controls) {
#ifdef __x86_64__
  __builtin_ia32_ldmxcsr(static_cast<uint32_t>(controls));
#else
  asm volatile("msr fpcr, %0" ::"r"(controls));
#endif
}

void fence_streaming_stores() {
#ifdef __x86_64__
  __builtin_ia32_sfence();
#endif
}

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#else
  asm volatile("yield");
#endif
}

}  // namespace halyard::runtime
