#include "runtime/cpu.h"

namespace halyard::runtime {

Isa detect_isa(const os::Machine& machine, bool) {
  if (!machine.has_dot) return Isa::baseline;
  if (!machine.has_i8mm) return Isa::neon_dot;
  return machine.has_bf16 ? Isa::neon_bf16 : Isa::neon_i8mm;
}

uint64_t float_controls() {
  uint64_t controls = 0;
  asm volatile("mrs %0, fpcr" : "=r"(controls));
  return controls;
}

void set_float_controls(uint64_t controls) { asm volatile("msr fpcr, %0" ::"r"(controls)); }

void fence_streaming_stores() {}

void relax() { asm volatile("yield"); }

}  // namespace halyard::runtime
