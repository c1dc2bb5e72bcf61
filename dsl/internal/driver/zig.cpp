#include "dsl/internal/driver/zig.h"

#include <dlfcn.h>

#include "base/process.h"
#include "base/text.h"

namespace halyard::internal {
namespace {

// Worked out on loading, since the library's path may be relative to a directory that changes.
const Path kLibraries = [] {
  Dl_info self{};
  dladdr(&kLibraries, &self);
  std::error_code ignored;
  return canonical(Path(self.dli_fname), ignored).parent_path();
}();

}  // namespace

Path prebuilt_directory() { return kLibraries / "halyard-toolchain"; }

// An installed tree has its own. In a wheel, it is the package beside ours.
Path zig_directory() {
  const Path own = prebuilt_directory() / "ziglang";
  for (const Path& directory : {own, kLibraries / "../../ziglang"}) {
    if (exists(directory / "zig")) return directory;
  }
  fail(
      "Zig, which compiles and links for every platform, is missing: install it with `pip install "
      "ziglang=={}` into the Python that has Halyard, or put that package at {}",
      HALYARD_ZIG_VERSION, quote(own.string()));
}

void run_zig(Command command, const Path& directory) {
  command.insert(command.begin(), zig_directory() / "zig");
  const std::string cache = absolute(directory) / "zig";
  run_program(command, directory,
              {{"ZIG_GLOBAL_CACHE_DIR", cache}, {"ZIG_LOCAL_CACHE_DIR", cache}});
}

}  // namespace halyard::internal
