// What the machine can do.
#pragma once

#include <array>
#include <cstdint>

#include "runtime/os.h"

namespace halyard::runtime {

enum class Isa : uint8_t {
  baseline,
  avx2,
  avx512,
  avx512_bf16,
  amx,
  neon_bf16,
  avx_vnni,
  avx512_vnni,
  neon_dot,
  neon_i8mm,
  simd128
};
[[maybe_unused]] constexpr std::array kIsaNames = {
    "baseline", "avx2",        "avx512",   "avx512_bf16", "amx",    "neon_bf16",
    "avx_vnni", "avx512_vnni", "neon_dot", "neon_i8mm",   "simd128"};

// The best instruction set that this one extends.
constexpr Isa below(Isa isa) {
  switch (isa) {
    case Isa::avx_vnni:
    case Isa::avx512: return Isa::avx2;
    case Isa::avx512_vnni: return Isa::avx512;
    case Isa::avx512_bf16: return Isa::avx512_vnni;
    case Isa::amx: return Isa::avx512_bf16;
    case Isa::neon_i8mm: return Isa::neon_dot;
    case Isa::neon_bf16: return Isa::neon_i8mm;
    default: return Isa::baseline;
  }
}

constexpr bool includes(Isa isa, Isa other) {
  return isa == other || (isa != Isa::baseline && includes(below(isa), other));
}

struct Cpu {
  Isa isa;              // the best that CPU and system support, capped by $HALYARD_ISA
  int threads;          // how many CPUs the process may use
  int64_t cache_bytes;  // how much of the last-level cache a call can hope to use
};

// Found on first use, and again after a fork.
const Cpu& this_cpu();

// Asks the system for the use of AMX, which on Linux enlarges the process's signal frames. So it is
// asked only when a kernel needs it, and may refuse.
bool may_use_amx();

// The rest is in a file for each architecture, in arch/.

// A CPU with AVX-512 may or may not have AVX-VNNI, so a cap at that needs a second look.
Isa detect_isa(const os::Machine& machine, bool may_be_wide);

// Makes this thread's streaming stores visible to the others.
void fence_streaming_stores();

// For spinning.
void relax();

// How this thread rounds, and whether it flushes subnormals. <cfenv> is slow, since it saves the
// x87 as well.
uint64_t float_controls();
void set_float_controls(uint64_t controls);

}  // namespace halyard::runtime
