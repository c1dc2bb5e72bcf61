#include "dsl/internal/ir/platform.h"

#include "base/text.h"

namespace halyard::internal {
namespace {

const std::vector<PlatformInfo>& platforms() {
  using enum Arch;
  using enum ObjectFormat;
  // Zig has no headers for iOS or Android, so these borrow those of macOS and musl. Android keeps
  // the register x18 for itself, which Halide respects only for Fuchsia, whose code is otherwise
  // the same.
  // clang-format off
  static const std::vector<PlatformInfo> all = {
    {"linux",   elf,    {x86_64, aarch64}, true,  "linux",   HALYARD_ABI,   "linux-gnu",         {}, {"posix", "linux"}},
    {"musl",    elf,    {x86_64, aarch64}, true,  "linux",   "linux-musl",  "linux-musl",        {}, {"posix", "linux"}},
    {"windows", coff,   {x86_64},          true,  "windows", "windows-gnu", "windows-gnu",       {"-DNOMINMAX", "-DWIN32_LEAN_AND_MEAN"}, {"windows"}},
    {"wasm",    wasm,   {wasm32},          false, "wasmrt",  "wasi",        "wasip1",            {"-msimd128", "-matomics", "-mbulk-memory", "-fno-PIC"}, {"wasm", "wasm_libc"}},
    {"macos",   mach_o, {aarch64},         false, "osx",     "macos.11.0",  "apple-macos11.0",   {"-fno-omit-frame-pointer"}, {"posix", "apple"}},
    {"ios",     mach_o, {aarch64},         false, "ios",     "macos.11.0",  "apple-ios14.0",     {"-fno-omit-frame-pointer", "-mcpu=apple_a7"}, {"posix", "apple"}},
    {"android", elf,    {aarch64},         false, "fuchsia", "linux-musl",  "linux-android24",   {"-femulated-tls", "-D__errno_location=__errno"}, {"posix", "linux"}},
  };
  // clang-format on
  return all;
}

}  // namespace

const PlatformInfo& info(Platform platform) { return platforms()[static_cast<int>(platform)]; }

Platform parse_platform(const std::string& text) {
  return static_cast<Platform>(parse_choice("platform", text, names_of(platforms())));
}

Arch host_arch() {
#ifdef __aarch64__
  return Arch::aarch64;
#else
  return Arch::x86_64;
#endif
}

std::string name_of(Arch arch) {
  return std::array{"x86_64", "aarch64", "wasm32"}[static_cast<int>(arch)];
}

Arch parse_arch(const std::string& text) {
  const std::string word = lower_case(text);
  if (word == "x86-64" || word == "amd64" || word == "x64") return Arch::x86_64;
  if (word == "arm64") return Arch::aarch64;
  return static_cast<Arch>(parse_choice("architecture", text, {"x86_64", "aarch64", "wasm32"}));
}

Destination parse_destination(const std::string& platform, const std::string& arch) {
  Destination destination;
  if (!arch.empty()) destination.arch = parse_arch(arch);
  if (destination.arch == Arch::wasm32) destination.platform = Platform::wasm;
  if (!platform.empty()) destination.platform = parse_platform(platform);
  const PlatformInfo& about = info(destination.platform);
  if (std::ranges::count(about.archs, destination.arch) > 0) return destination;
  if (arch.empty()) return {about.archs[0], destination.platform};
  std::vector<std::string> names;
  for (const Arch each : about.archs) names.push_back(name_of(each));
  fail("the platform {} is for {}, not {}", about.name, fmt::join(names, " or "),
       name_of(destination.arch));
}

}  // namespace halyard::internal
