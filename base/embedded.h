// Files that the build puts into the program (cmake/Embed.cmake).
#pragma once

#include <span>
#include <string_view>

namespace halyard::internal {

struct EmbeddedFile {
  std::string_view name, content;
};

// All of runtime/, and dlpack/dlpack.h.
std::span<const EmbeddedFile> embedded_files();

// Changes whenever Halide, Zig, or any source that bears on a kernel, does.
std::string_view build_fingerprint();

}  // namespace halyard::internal
