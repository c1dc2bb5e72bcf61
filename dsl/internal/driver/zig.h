// Zig has Clang, LLD and the headers of every platform in one program.
#pragma once

#include "base/files.h"

namespace halyard::internal {

using Command = std::vector<std::string>;

void append(Command& command, const auto& words) {
  command.insert(command.end(), words.begin(), words.end());
}

// What cmake/Toolchain.cmake has made.
Path prebuilt_directory();
Path zig_directory();
// It leaves its own cache in the directory, as zig/.
void run_zig(Command command, const Path& directory);

}  // namespace halyard::internal
