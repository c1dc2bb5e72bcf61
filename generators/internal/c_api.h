// The text of a generated library: its header, and the source that joins it to the runtime.
#pragma once

#include "dsl/internal/interface.h"
#include "runtime/cpu.h"

namespace halyard::internal {

struct LibraryOperator {
  Interface interface;
  std::vector<std::string> contents;  // the variants that it has, in words
  // For each variant, the symbol of each instruction set's kernel, or "".
  std::map<runtime::Key, std::array<std::string, runtime::kIsaNames.size()>> kernels;
};

struct LibraryText {
  std::string header, source;
  std::vector<std::string> exports;
};

LibraryText write_c_api(const std::string& name, const std::vector<LibraryOperator>& ops);

}  // namespace halyard::internal
