// An engine that lacks SIMD refuses the whole module. It always rounds to nearest, and keeps
// subnormals.
#include "runtime/cpu.h"

namespace halyard::runtime {

Isa detect_isa(const os::Machine&, bool) { return Isa::simd128; }

uint64_t float_controls() { return 0; }

void set_float_controls(uint64_t) {}

void fence_streaming_stores() {}

void relax() {}

}  // namespace halyard::runtime
