#pragma once

#include "dsl/internal/ir/nest.h"

namespace halyard::internal::gpu {

struct Lowered {
  Halide::Module host;  // a runtime::Kernel that launches the program
  std::string source;
  std::vector<std::string> entries;
  std::string statements;  // of the entries and the host, for people to read
};

// A nest that has been checked. The host has the functions `name` and `name_argv`.
Lowered lower(const Nest& nest, const std::string& name);

}  // namespace halyard::internal::gpu
