#pragma once

#include "dsl/internal/gpu/entry.h"
#include "dsl/internal/ir/nest.h"

namespace halyard::internal::gpu {

struct Lowered {
  ir::Stmt host;
  std::vector<Entry> entries;
  // A runtime::Kernel that launches the program, with the functions `name` and `name_argv`.
  Halide::Module module;
};

// The alternatives of a schedule that has been checked.
Lowered lower(const std::vector<Nest>& alternatives, const std::string& name);

// A runtime::Program.
std::string program_of(const Lowered& lowered, Backend backend);
// The entries and the host, for people to read.
std::string statements_of(const Lowered& lowered);

}  // namespace halyard::internal::gpu
