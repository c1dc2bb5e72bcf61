// What a kernel is compiled for.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "dsl/internal/ir/platform.h"
#include "runtime/backend.h"
#include "runtime/cpu.h"

namespace halyard::internal {

using runtime::Backend;
using runtime::Isa;

// The instruction set without those extensions that only intrinsics use.
Isa vector_isa(Isa isa);

struct Target {
  Arch arch;
  Isa isa;
  // For tests: schedule for this instruction set instead, which the machine need not have.
  std::optional<Isa> scheduled_as = {};
  // For a GPU, the rest is about the code that launches its kernels.
  Backend backend = Backend::cpu;
  Platform platform = Platform::glibc;

  Destination destination() const { return {arch, platform}; }
  bool is_gpu() const { return backend != Backend::cpu; }
  // Of one thread block. OpenCL's are what its common GPUs all have.
  int max_threads() const { return backend == Backend::cuda ? 1024 : 256; }
  // CUDA's is the most that any card has. Each call checks its own.
  int max_shared_bytes() const { return (backend == Backend::cuda ? 227 : 32) << 10; }
  // "avx2" or "cuda".
  std::string name() const;

  // As schedules see it.
  Isa scheduled_isa() const { return scheduled_as.value_or(isa); }
  int vector_bytes() const { return 16 << static_cast<int>(vector_isa(scheduled_isa())); }
  int vector_registers() const {
    // On x86-64, V8 spills as soon as a tile has more than eight sums.
    if (arch == Arch::wasm32) return 11;
    return arch == Arch::aarch64 || includes(scheduled_isa(), Isa::avx512) ? 32 : 16;
  }

  // As generated code may use it.
  bool has(Isa other) const { return includes(isa, other); }
  bool has_multiply_add() const { return arch == Arch::aarch64 || has(Isa::avx2); }
  // In Halide's spelling.
  std::string halide_target() const;
};

Target host_target(Backend backend = Backend::cpu);
// With the least instruction set.
Target target_on(const Destination& destination, Backend backend = Backend::cpu);
// With this machine's instruction set if that is of the same architecture, or else with the least.
Target typical_target(const Destination& destination, Backend backend);
std::vector<Isa> isas_of(Arch arch);

std::string name_of(Isa isa);
Isa parse_isa(const std::string& text, Arch arch);
Backend parse_backend(const std::string& text);

}  // namespace halyard::internal
