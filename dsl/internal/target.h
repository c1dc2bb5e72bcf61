// What a kernel is compiled for.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/cpu.h"

namespace halyard::internal {

using runtime::Isa;

enum class Arch : uint8_t { x86_64, aarch64 };

struct Target {
  Arch arch;
  Isa isa;
  // For tests: schedule for this instruction set instead, which the machine need not have.
  std::optional<Isa> scheduled_as = {};

  // As schedules see it.
  int vector_bytes() const { return 16 << static_cast<int>(scheduled_as.value_or(isa)); }
  // In Halide's spelling.
  std::string halide_target() const;
};

Arch host_arch();
Target host_target();
std::vector<Isa> isas_of(Arch arch);

std::string name_of(Arch arch);
std::string name_of(Isa isa);
Arch parse_arch(const std::string& text);
Isa parse_isa(const std::string& text, Arch arch);
// Throws unless it names a back end. The CPU is the only one.
void check_backend(const std::string& text);

}  // namespace halyard::internal
