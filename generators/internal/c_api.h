// The text of a generated library: its header, and the source that joins it to the runtime.
#pragma once

#include <set>

#include "dsl/internal/interface.h"
#include "dsl/internal/target.h"
#include "runtime/library.h"

namespace halyard::internal {

struct LibraryOperator {
  Interface interface;
  std::vector<std::string> contents;  // the variants that it has, in words
  std::set<Backend> backends;
  // Each is a KernelObject's function, or "".
  struct Kernels {
    std::array<std::string, runtime::kIsaNames.size()> cpus;
    std::array<std::string, runtime::kBackends.size() - 1> gpus;
  };
  std::map<runtime::Key, Kernels> kernels;
  struct Tuned {
    std::string replaces, function;
    Backend backend;
    std::vector<runtime::Tuned::Size> shape;
    std::string title;
  };
  std::vector<Tuned> tuned = {};
};

struct LibraryText {
  std::string header, source;
  std::vector<std::string> exports;
};

LibraryText write_c_api(const std::string& name, const std::vector<LibraryOperator>& ops);

}  // namespace halyard::internal
