#include "dsl/internal/driver/toolchain.h"

#include "base/cache.h"
#include "base/embedded.h"
#include "base/process.h"
#include "base/text.h"
#include "dsl/internal/cpu/microkernel.h"
#include "dsl/internal/driver/zig.h"

namespace halyard::internal {

Toolchain::Toolchain(const Destination& destination)
    : destination_(destination), platform_(info(destination.platform)) {
  if (const char* chosen = getenv("HALYARD_CXX")) own_compiler_ = chosen;
}

// The inputs' names stand for their contents.
std::string Toolchain::key(const std::string& job, const std::vector<Path>& inputs) const {
  std::string text =
      fmt::format("{}\n{}\n{}\n{}", build_fingerprint(), triple(), own_compiler_, job);
  for (const Path& input : inputs) text += "\n" + input.filename().string();
  return digest(text);
}

void Toolchain::assemble(const std::string& text, const Path& object) const {
  write_file(object.parent_path() / "kernel.s", {text});
  run_zig({"clang", "-target", triple(), "-c", "kernel.s", "-o", object}, object.parent_path());
}

Path Toolchain::compile(const std::string& source, const std::vector<std::string>& flags) const {
  const std::string name = key(fmt::format("{}{}", flags, source)) + ".o";
  return cached(name, [&](const Path& directory) {
    for (const EmbeddedFile& file : embedded_files()) {
      create_directories((directory / file.name).parent_path());
      write_file(directory / file.name, {file.content});
    }
    write_file(directory / "halyard.cpp", {source});
    Command command = {HALYARD_RUNTIME_FLAGS, "-I.", "-c", "halyard.cpp", "-o", name};
    if (destination_.arch == Arch::aarch64) command.emplace_back("-mno-outline-atomics");
    append(command, platform_.flags);
    append(command, flags);
    if (!own_compiler_.empty()) {
      command.insert(command.begin(), own_compiler_);
      return run_program(command, directory);
    }
    command.insert(command.begin(),
                   {"c++", "-target", name_of(destination_.arch) + "-" + platform_.zig_target,
                    "-Xclang", "-triple", "-Xclang", triple()});
    run_zig(command, directory);
  });
}

Path Toolchain::compile_microkernel(const MicrokernelInstance& instance,
                                    const std::string& emulation) const {
  Command flags = emulation.empty() ? microkernel_flags(instance) : Command{};
  // Clang flattens only one level of calls, and then keeps a product's strides in memory.
  if (emulation.empty() && own_compiler_.empty())
    append(flags, Command{"-mllvm", "-inline-threshold=1000000"});
  return compile(microkernel_source(instance, emulation), flags);
}

Path Toolchain::runtime(const std::string& part) const {
  return is_prebuilt() ? prebuilt_directory() / name_of(destination_.arch) / (part + ".o")
                       : compile(read_file(prebuilt_directory() / (part + ".cpp")));
}

Path Toolchain::system(const std::vector<std::string>& sources) const {
  if (is_prebuilt()) return runtime("system");
  std::string text = fmt::format("#include \"runtime/arch/{}.cpp\"\n", name_of(destination_.arch));
  for (const std::string& name : sources)
    text += fmt::format("#include \"runtime/os/{}.cpp\"\n", name);
  return compile(text);
}

Path Toolchain::adopt(std::string_view object) const {
  const std::string name = digest(object) + ".o";
  return cached(name, [&](const Path& directory) { write_file(directory / name, {object}); });
}

}  // namespace halyard::internal
