#include "dsl/internal/driver/toolchain.h"

#include "base/cache.h"
#include "base/embedded.h"
#include "base/process.h"
#include "base/text.h"
#include "dsl/internal/cpu/microkernel.h"

namespace halyard::internal {
namespace {

bool is_for_models(std::string_view file) { return file.starts_with("runtime/model/"); }

// Some of the runtime's sources, so that a call's checks are inlined into each other.
std::string as_one_unit(const std::function<bool(std::string_view)>& is_wanted) {
  std::string source;
  for (const EmbeddedFile& file : embedded_files()) {
    if (file.name.ends_with(".cpp") && is_wanted(file.name))
      source += fmt::format("#include \"{}\"\n", file.name);
  }
  return source;
}

}  // namespace

Toolchain::Toolchain(Arch arch)
    : arch_(arch), prefix_(arch == host_arch() ? "" : name_of(arch) + "-linux-gnu-") {
  const char* chosen = getenv("HALYARD_CXX");
  compiler_ = chosen != nullptr && *chosen != '\0' ? chosen
              : prefix_.empty()                    ? "c++"
                                                   : prefix_ + "g++";
}

// The inputs are in the cache, so their names stand for their contents.
std::string Toolchain::key(const std::string& job, const std::vector<Path>& inputs) const {
  std::string text =
      fmt::format("{}\n{}\n{}\n{}", build_fingerprint(), name_of(arch_), compiler_, job);
  for (const Path& input : inputs) text += "\n" + input.filename().string();
  return digest(text);
}

void Toolchain::assemble(const std::string& text, const Path& object) const {
  write_file(object.parent_path() / "kernel.s", {text});
  run_program({prefix_ + "as", "kernel.s", "-o", object}, object.parent_path());
}

Path Toolchain::compile(const std::string& source, const std::vector<std::string>& flags) const {
  const std::string name = key(fmt::format("{}{}", flags, source)) + ".o";
  return cached(name, [&](const Path& directory) {
    for (const EmbeddedFile& file : embedded_files()) {
      create_directories((directory / file.name).parent_path());
      write_file(directory / file.name, {file.content});
    }
    write_file(directory / "halyard.cpp", {source});
    // Nothing may call into the C++ library, so that a C compiler can link the result.
    std::vector<std::string> command = {compiler_,
                                        "-std=c++20",
                                        "-O3",
                                        "-fPIC",
                                        "-fno-exceptions",
                                        "-fno-rtti",
                                        "-fno-threadsafe-statics",
                                        "-fvisibility=hidden",
                                        "-I.",
                                        "-c",
                                        "halyard.cpp",
                                        "-o",
                                        name};
    if (arch_ == Arch::aarch64) command.emplace_back("-mno-outline-atomics");
    command.insert(command.end(), flags.begin(), flags.end());
    run_program(command, directory);
  });
}

Path Toolchain::compile_microkernel(const MicrokernelInstance& instance,
                                    const std::string& emulation) const {
  return compile(microkernel_source(instance, emulation),
                 emulation.empty() ? microkernel_flags(instance) : std::vector<std::string>{});
}

Path Toolchain::compile_runtime(const std::set<Backend>& backends) const {
  return compile(as_one_unit([&](std::string_view file) {
    const auto is_left_out = [&](Backend gpu) {
      return file == fmt::format("runtime/{}.cpp", info(gpu).name) && !backends.contains(gpu);
    };
    return !is_for_models(file) && !is_left_out(Backend::cuda) && !is_left_out(Backend::opencl);
  }));
}

Path Toolchain::compile_model_runtime() const { return compile(as_one_unit(is_for_models)); }

Path Toolchain::adopt(std::string_view object) const {
  const std::string name = digest(object) + ".o";
  return cached(name, [&](const Path& directory) { write_file(directory / name, {object}); });
}

Path Toolchain::link_kernel(const std::vector<Path>& objects) const {
  const std::string name = key("kernel", objects) + ".so";
  return cached(name, [&](const Path& directory) {
    std::vector<std::string> link = {compiler_,
                                     "-shared",
                                     "-Wl,--no-undefined",
                                     "-Wl,-z,noexecstack",
                                     "-o",
                                     name,
                                     compile("#include \"runtime/hooks.cpp\"\n")};
    link.insert(link.end(), objects.begin(), objects.end());
    run_program(link, directory);
  });
}

void Toolchain::merge(const std::vector<Path>& objects, const std::vector<std::string>& exports,
                      const Path& merged) const {
  const Path directory = merged.parent_path();
  std::vector<std::string> link = {
      prefix_ + "ld", "-r", "--force-group-allocation", "-z", "noexecstack", "-o", merged};
  link.insert(link.end(), objects.begin(), objects.end());
  run_program(link, directory);
  std::vector<std::string> hide = {prefix_ + "objcopy", merged};
  for (const std::string& symbol : exports) hide.push_back("--keep-global-symbol=" + symbol);
  run_program(hide, directory);
}

Path Toolchain::link_static(const std::vector<Path>& objects,
                            const std::vector<std::string>& exports,
                            const std::string& name) const {
  const std::string archive = key(name, objects) + ".a";
  return cached(archive, [&](const Path& directory) {
    merge(objects, exports, directory / (name + ".o"));
    run_program({prefix_ + "ar", "rcsD", archive, name + ".o"}, directory);
  });
}

Path Toolchain::link_shared(const std::vector<Path>& objects,
                            const std::vector<std::string>& exports, const std::string& name,
                            const std::vector<std::string>& libraries) const {
  const std::string library = key(fmt::format("{} {}", name, libraries), objects) + ".so";
  return cached(library, [&](const Path& directory) {
    merge(objects, exports, directory / "all.o");
    std::vector<std::string> link = {compiler_,
                                     "-shared",
                                     "-Wl,--no-undefined,--as-needed",
                                     "-Wl,-soname,lib" + name + ".so",
                                     "all.o",
                                     "-pthread",
                                     "-ldl",
                                     "-o",
                                     library};
    link.insert(link.end(), libraries.begin(), libraries.end());
    run_program(link, directory);
  });
}

}  // namespace halyard::internal
