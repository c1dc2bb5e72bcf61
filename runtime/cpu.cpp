#include "runtime/cpu.h"

#include <algorithm>

#include "runtime/sync.h"

namespace halyard::runtime {
namespace {

Cpu cpu;
constinit Once detection;

bool is_name_of(const char* text, const char* name) {
  const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; };
  while (*name != '\0' && lower(*text) == *name) ++text, ++name;
  return *text == '\0' && *name == '\0';
}

void detect() {
  const os::Machine machine = os::describe_machine();
  cpu.isa = detect_isa(machine, true);
  const char* cap = os::environment_variable("HALYARD_ISA");
  for (size_t i = 0; cap != nullptr && i < kIsaNames.size(); ++i) {
    const auto named = static_cast<Isa>(i);
    if (!is_name_of(cap, kIsaNames[i])) continue;
    if (named == Isa::avx_vnni) cpu.isa = detect_isa(machine, false);
    if (includes(cpu.isa, named)) cpu.isa = named;
  }
  cpu.threads = std::max(1, machine.threads);
  // Servers report a cache that many others share.
  cpu.cache_bytes = int64_t{32} << 20;
  if (machine.cache_bytes > 0) cpu.cache_bytes = std::min(cpu.cache_bytes, machine.cache_bytes);
}

}  // namespace

const Cpu& this_cpu() {
  if (detection.is_done()) return cpu;
  // The child of a fork often goes on to pin itself, so it looks again.
  os::after_fork([] { detection.reset(); });
  detection.run(detect);
  return cpu;
}

bool may_use_amx() {
  static std::atomic<int> answer = 0;
  if (answer.load() == 0) answer = os::request_amx() ? 1 : -1;
  return answer.load() > 0;
}

}  // namespace halyard::runtime
