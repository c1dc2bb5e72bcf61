// The functions of a GPU's program, before they are printed as PTX or OpenCL C.
#pragma once

#include "dsl/internal/ir/expressions.h"
#include "dsl/internal/ir/target.h"

namespace halyard::internal::gpu {

struct Entry {
  std::string name;
  ir::Stmt body;
  // The host computes each. A buffer's is its address, or its cl_mem.
  std::map<std::string, Expr> buffers;
  std::vector<std::pair<std::string, Expr>> scalars;
  bool is_lean = false;  // it is to take few registers, so that many thread blocks run at once
  Expr condition;        // when the host may use it
  int64_t most_threads = 0, shared_bytes = 0;
  int capability = 0;  // that a CUDA card must have: 80 for sm_80
};

// Applies a function to each whole expression of a statement.
ir::Stmt map_expressions(const ir::Stmt& s, const std::function<Expr(const Expr&)>& f);

// Makes an argument of each expression that the host can compute.
void hoist_scalars(Entry& entry);

}  // namespace halyard::internal::gpu
