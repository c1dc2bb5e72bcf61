// From the statement that a thread runs to PTX or OpenCL C, through Halide's code generators.
#pragma once

#include "dsl/internal/ir/expressions.h"
#include "dsl/internal/ir/target.h"

namespace halyard::internal::gpu {

// One function of a program.
struct Entry {
  std::string name;
  ir::Stmt body;
  // The host computes each. A buffer's is its address, or its cl_mem.
  std::map<std::string, Expr> buffers;
  std::vector<std::pair<std::string, Expr>> scalars;
  bool fastest = false;
  Expr condition;  // when the host may use it
  int64_t most_threads = 0, shared_bytes = 0;
};

// Applies a function to each whole expression of a statement.
ir::Stmt map_expressions(const ir::Stmt& s, const std::function<Expr(const Expr&)>& f);

// Makes an argument of each expression that the host can compute.
void hoist_scalars(Entry& entry);

std::string emit_source(const std::vector<Entry>& entries, Backend backend);

// What each back end does to a node before Halide sees it, and to the text afterwards (ptx.cpp,
// opencl.cpp).
Expr to_ptx(const Expr& e);
std::string finish_ptx(const std::string& text, const std::vector<Entry>& entries);
Expr to_opencl(const Expr& e);
std::string finish_opencl(std::string text, bool doubles);

}  // namespace halyard::internal::gpu
