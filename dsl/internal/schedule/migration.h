// Reading schedule files of version 1, for the built-in operators whose stages have changed since.
#pragma once

#include <span>

#include "dsl/internal/schedule/log.h"

namespace halyard::internal {

// In version 1, some algorithms had stages that directives now make. A migration applies those
// directives, and then the rest of the file finds the stages and loops that it names.
struct Migration {
  // `sizes` has what the file's resize() lines set. The function removes each that it acts on.
  using Function = void (*)(Schedule& s, std::map<std::string, Size>& sizes);

  Migration(const char* op, std::span<const char* const> sizes, Function function) noexcept;
  static const Migration* find(const std::string& op);

  std::vector<std::string> old_sizes;
  Function function;
};

}  // namespace halyard::internal
