#include "dsl/internal/driver/toolchain.h"

#include <dlfcn.h>

#include "base/cache.h"
#include "base/embedded.h"
#include "base/process.h"
#include "base/text.h"
#include "dsl/internal/cpu/microkernel.h"
#include "dsl/internal/driver/elf.h"

namespace halyard::internal {
namespace {

using Command = std::vector<std::string>;

// Worked out on loading, since the library's path may be relative to a directory that changes.
const Path kLibraries = [] {
  Dl_info self{};
  dladdr(&kLibraries, &self);
  std::error_code ignored;
  return canonical(Path(self.dli_fname), ignored).parent_path();
}();
const Path kPrebuilt = kLibraries / "halyard-toolchain";

// An installed tree has its own Zig. In a wheel, it is the package beside ours.
void run_zig(Command command, const Path& directory) {
  const Path own = kPrebuilt / "ziglang", zig = exists(own) ? own : kLibraries / "../../ziglang";
  command.insert(command.begin(), zig / "zig");
  const std::string cache = absolute(directory) / "zig";
  run_program(command, directory,
              {{"ZIG_GLOBAL_CACHE_DIR", cache}, {"ZIG_LOCAL_CACHE_DIR", cache}});
}

void append(Command& command, const auto& words) {
  command.insert(command.end(), words.begin(), words.end());
}

}  // namespace

Toolchain::Toolchain(Arch arch) : arch_(arch) {
  if (const char* chosen = getenv("HALYARD_CXX")) own_compiler_ = chosen;
}

// The inputs' names stand for their contents.
std::string Toolchain::key(const std::string& job, const std::vector<Path>& inputs) const {
  std::string text =
      fmt::format("{}\n{}\n{}\n{}", build_fingerprint(), name_of(arch_), own_compiler_, job);
  for (const Path& input : inputs) text += "\n" + input.filename().string();
  return digest(text);
}

void Toolchain::assemble(const std::string& text, const Path& object) const {
  write_file(object.parent_path() / "kernel.s", {text});
  run_zig({"clang", "-target", name_of(arch_) + "-linux-gnu", "-c", "kernel.s", "-o", object},
          object.parent_path());
}

Path Toolchain::compile(const std::string& source, const std::vector<std::string>& flags) const {
  const std::string name = key(fmt::format("{}{}", flags, source)) + ".o";
  return cached(name, [&](const Path& directory) {
    for (const EmbeddedFile& file : embedded_files()) {
      create_directories((directory / file.name).parent_path());
      write_file(directory / file.name, {file.content});
    }
    write_file(directory / "halyard.cpp", {source});
    Command command = own_compiler_.empty()
                          ? Command{"c++", "-target", name_of(arch_) + "-" HALYARD_ABI}
                          : Command{own_compiler_};
    append(command, Command{HALYARD_RUNTIME_FLAGS, "-I.", "-c", "halyard.cpp", "-o", name});
    if (arch_ == Arch::aarch64) command.emplace_back("-mno-outline-atomics");
    append(command, flags);
    if (own_compiler_.empty()) {
      run_zig(command, directory);
    } else {
      run_program(command, directory);
    }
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
  return own_compiler_.empty() ? kPrebuilt / name_of(arch_) / (part + ".o")
                               : compile(read_file(kPrebuilt / (part + ".cpp")));
}

Path Toolchain::adopt(std::string_view object) const {
  const std::string name = digest(object) + ".o";
  return cached(name, [&](const Path& directory) { write_file(directory / name, {object}); });
}

void Toolchain::link(const std::vector<Path>& objects, const std::vector<std::string>& flags,
                     const Path& library) const {
  Command command = {"ld.lld", "-shared", "--eh-frame-hdr", "-znoexecstack", "--as-needed"};
  // Another compiler's objects may need its own libraries, such as a sanitizer's.
  if (own_compiler_.empty()) command.emplace_back("-zdefs");
  append(command, objects);
  append(command, flags);
  for (const char* stub : {"libm.so.6", "libpthread.so.0", "libdl.so.2", "libc.so.6",
                           "libc_nonshared.a", "libld.so.2"})
    command.push_back(kPrebuilt / name_of(arch_) / stub);
  append(command, Command{"-o", library});
  run_zig(command, library.parent_path());
}

Path Toolchain::link_kernel(const std::vector<Path>& objects) const {
  const std::string name = key("kernel", objects) + ".so";
  return cached(
      name, [&](const Path& directory) { link(objects, {runtime("hooks")}, directory / name); });
}

void Toolchain::merge(const std::vector<Path>& objects, const std::vector<std::string>& exports,
                      const Path& merged) const {
  Command command = {"ld.lld", "-r", "--force-group-allocation", "-o", merged};
  append(command, objects);
  run_zig(command, merged.parent_path());
  write_file(merged, {keep_global(read_file(merged), exports)});
}

Path Toolchain::link_static(const std::vector<Path>& objects,
                            const std::vector<std::string>& exports,
                            const std::string& name) const {
  const std::string archive = key(name, objects) + ".a";
  return cached(archive, [&](const Path& directory) {
    merge(objects, exports, directory / (name + ".o"));
    run_zig({"ar", "rcsD", archive, name + ".o"}, directory);
  });
}

Path Toolchain::link_shared(const std::vector<Path>& objects,
                            const std::vector<std::string>& exports, const std::string& name,
                            const std::vector<std::string>& libraries) const {
  const std::string library = key(fmt::format("{} {}", name, libraries), objects) + ".so";
  return cached(library, [&](const Path& directory) {
    merge(objects, exports, directory / "all.o");
    Command flags = {"-soname=lib" + name + ".so"};
    // A vendor's code was compiled for this machine's C library, which has more than the stubs.
    if (!libraries.empty()) flags.emplace_back("-zundefs");
    append(flags, libraries);
    link({runtime("unload"), directory / "all.o"}, flags, directory / library);
  });
}

}  // namespace halyard::internal
