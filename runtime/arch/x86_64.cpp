#include <cpuid.h>

#include "runtime/cpu.h"

namespace halyard::runtime {

Isa detect_isa(const os::Machine&, bool may_be_wide) {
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
}

uint64_t float_controls() {
  constexpr uint32_t kRaisedFlags = 0x3f;
  return __builtin_ia32_stmxcsr() & ~kRaisedFlags;
}

void set_float_controls(uint64_t controls) {
  __builtin_ia32_ldmxcsr(static_cast<uint32_t>(controls));
}

void fence_streaming_stores() { __builtin_ia32_sfence(); }

void relax() { __builtin_ia32_pause(); }

}  // namespace halyard::runtime
