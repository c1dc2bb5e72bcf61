// The systems that a library can be generated for.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace halyard::internal {

enum class Arch : uint8_t { x86_64, aarch64, wasm32 };
enum class Platform : uint8_t { glibc, musl, windows, wasm, macos, ios, android };
enum class ObjectFormat : uint8_t { elf, coff, mach_o, wasm };

struct PlatformInfo {
  std::string name;
  ObjectFormat format;
  std::vector<Arch> archs;
  bool has_gpus;
  std::string halide_os;
  // Each follows the architecture. The first gives Zig's headers, and the second is Clang's target.
  std::string zig_target, triple;
  std::vector<std::string> flags;    // for compiling the runtime
  std::vector<std::string> sources;  // in runtime/os
};

const PlatformInfo& info(Platform platform);
Platform parse_platform(const std::string& text);

Arch host_arch();
std::string name_of(Arch arch);
Arch parse_arch(const std::string& text);

// Where a library runs.
struct Destination {
  Arch arch = host_arch();
  Platform platform = Platform::glibc;

  bool operator==(const Destination&) const = default;
  bool is_host() const { return *this == Destination{}; }
};

// Either may be empty: the platform is then Linux, unless the architecture is wasm32, and the
// architecture is this machine's if the platform has that.
Destination parse_destination(const std::string& platform, const std::string& arch);

}  // namespace halyard::internal
