#include "dsl/internal/driver/linker.h"

#include "base/cache.h"
#include "base/text.h"
#include "dsl/internal/driver/objects.h"
#include "dsl/internal/driver/zig.h"

namespace halyard::internal {
namespace {

void write_exports(const LinkJob& job, const Path& directory) {
  write_file(directory / "exports.def", {fmt::format("LIBRARY \"{}.dll\"\nEXPORTS\n{}\n", job.name,
                                                     fmt::join(job.exports, "\n"))});
}

void run_dlltool(const std::string& definitions, const std::string& library,
                 const Path& directory) {
  run_zig({"dlltool", "-m", "i386:x86-64", "-d", definitions, "-l", library}, directory);
}

// Only linkers of ELF and Mach-O pass over the digest at the end of an entry of the cache.
std::vector<Path> without_digests(const std::vector<Path>& entries, const Path& directory) {
  std::vector<Path> copies;
  for (const Path& entry : entries)
    write_file(copies.emplace_back(directory / entry.filename()), {read_cached(entry)});
  return copies;
}

}  // namespace

void Linker::merge(const LinkJob& job, const Path& merged) const {
  std::vector<Path> objects = job.objects;
  objects.push_back(system(platform_.sources));
  const auto run = [&](Command command) {
    append(command, objects);
    run_zig(command, merged.parent_path());
    return read_file(merged);
  };
  switch (platform_.format) {
    case ObjectFormat::elf:
      return write_file(
          merged, {hide_elf_symbols(run({"ld.lld", "-r", "--force-group-allocation", "-o", merged}),
                                    job.exports)});
    case ObjectFormat::wasm:
      objects = without_digests(objects, merged.parent_path());
      return write_file(merged,
                        {hide_wasm_symbols(run({"wasm-ld", "-r", "-o", merged}), job.exports)});
    case ObjectFormat::mach_o: {
      // Zig's own linker makes each hidden symbol local. It writes ios.14.0 for apple-ios14.0.
      std::string target = triple();
      replace_all(target, "-apple", "");
      target.insert(target.find_first_of("0123456789", target.find('-')), ".");
      run({"build-obj", "-target", target, "-OReleaseFast", "-femit-bin=" + merged.string()});
      return;
    }
    case ObjectFormat::coff: {
      std::vector<std::string> contents;
      for (const Path& object : objects) contents.push_back(read_cached(object));
      return write_file(merged, {merge_coff(contents, job.exports)});
    }
  }
}

Path Linker::archive(const LinkJob& job) const {
  const std::string archive = key(job.name, job.objects) + ".a";
  return cached(archive, [&](const Path& directory) {
    const std::string member = job.name + (platform_.format == ObjectFormat::coff ? ".obj" : ".o");
    merge(job, directory / member);
    const char* format = platform_.format == ObjectFormat::coff     ? "--format=coff"
                         : platform_.format == ObjectFormat::mach_o ? "--format=darwin"
                                                                    : "--format=gnu";
    run_zig({"ar", format, "rcsD", archive, member}, directory);
  });
}

void Linker::link_elf(const std::vector<Path>& objects, const std::vector<std::string>& flags,
                      const Path& library) const {
  Command command = {"ld.lld", "-shared", "--eh-frame-hdr", "-znoexecstack", "--as-needed"};
  // Another compiler's objects may need its own libraries, such as a sanitizer's.
  if (is_prebuilt()) command.emplace_back("-zdefs");
  append(command, objects);
  append(command, flags);
  for (const char* stub : {"libm.so.6", "libpthread.so.0", "libdl.so.2", "libc.so.6",
                           "libc_nonshared.a", "libld.so.2"})
    command.push_back(prebuilt_directory() / name_of(destination_.arch) / stub);
  append(command, Command{"-o", library});
  run_zig(command, library.parent_path());
}

Path Linker::kernel(const std::vector<Path>& objects) const {
  const std::string name = key("kernel", objects) + ".so";
  return cached(name, [&](const Path& directory) {
    link_elf(objects, {runtime("hooks")}, directory / name);
  });
}

Path Linker::shared_object(const LinkJob& job) const {
  const std::string library =
      key(fmt::format("{} {}", job.name, job.libraries), job.objects) + ".so";
  return cached(library, [&](const Path& directory) {
    merge(job, directory / "all.o");
    Command flags = {"-soname=lib" + job.name + ".so"};
    // A vendor's code was compiled for this machine's C library, which has more than the stubs.
    if (!job.libraries.empty()) flags.emplace_back("-zundefs");
    append(flags, job.libraries);
    link_elf({runtime("linux_shared"), directory / "all.o"}, flags, directory / library);
  });
}

// From MinGW's list of what the DLL has, which comes with Zig.
Path Linker::windows_imports(const std::string& dll) const {
  const std::string library = key(dll) + ".a";
  return cached(library, [&](const Path& directory) {
    const Path mingw = zig_directory() / "lib/libc/mingw";
    run_zig({"clang", "-target", triple(), "-xc", "-E", "-P", "-w", "-I", mingw / "def-include",
             mingw / "lib-common" / (dll + ".def.in"), "-o", "imports.def"},
            directory);
    run_dlltool("imports.def", library, directory);
  });
}

// It has no startup code, for which Zig would spend a minute on building MinGW's.
Path Linker::dll(const LinkJob& job) const {
  const std::string library = key(job.name, job.objects) + ".so";
  return cached(library, [&](const Path& directory) {
    merge(job, directory / "all.obj");
    write_exports(job, directory);
    Command command = {"lld-link",  "-dll",    "-noentry",         "-nodefaultlib",
                       "-noimplib", "-Brepro", "-def:exports.def", "-out:" + job.name + ".dll",
                       "all.obj"};
    append(command, without_digests({compile("#include \"runtime/os/windows_shared.cpp\"\n"),
                                     windows_imports("kernel32"), windows_imports("ucrtbase")},
                                    directory));
    run_zig(command, directory);
    rename(directory / (job.name + ".dll"), directory / library);
  });
}

Path Linker::import_library(const LinkJob& job) const {
  const std::string library = key(fmt::format("{} {}", job.name, job.exports)) + ".a";
  return cached(library, [&](const Path& directory) {
    write_exports(job, directory);
    run_dlltool("exports.def", library, directory);
  });
}

// Zig builds its C library whenever it links with an empty cache. This keeps it.
Path Linker::wasm_libc() const {
  const std::string library = key("libc") + ".a";
  return cached(library, [&](const Path& directory) {
    write_file(directory / "empty.c", {""});
    run_zig({"cc", "-target", "wasm32-wasi", "-msimd128", "-mbulk-memory", "-O2", "-s",
             "-mexec-model=reactor", "empty.c"},
            directory);
    std::map<std::string, Path> parts;
    for (const auto& file : std::filesystem::recursive_directory_iterator(directory / "zig"))
      parts[file.path().filename()] = file;
    run_zig({"ar", "qcsDL", library, parts.at("libc.a"), parts.at("libzigc.a"),
             parts.at("libcompiler_rt.a")},
            directory);
  });
}

Path Linker::wasm_module(const LinkJob& job) const {
  const std::string module = key(job.name, job.objects) + ".so";
  return cached(module, [&](const Path& directory) {
    // The stack comes first, so that an overflow traps. Only one thread calls the C library, which
    // therefore needs no atomics.
    Command command = {"wasm-ld",
                       "--no-entry",
                       "--strip-all",
                       "--stack-first",
                       "-zstack-size=1048576",
                       "--import-memory",
                       "--shared-memory",
                       "--initial-memory=16777216",
                       "--max-memory=4294967296",
                       "--no-check-features",
                       "-o",
                       module};
    for (const std::string& name : job.exports) command.push_back("--export=" + name);
    for (const char* name : {"malloc", "free", "__stack_pointer", "__wasm_init_tls"})
      command.push_back(fmt::format("--export={}", name));
    append(command, without_digests(job.objects, directory));
    append(command, without_digests({system({"wasm", "wasm_heap", "wasm_javascript"}), wasm_libc()},
                                    directory));
    run_zig(command, directory);
  });
}

}  // namespace halyard::internal
