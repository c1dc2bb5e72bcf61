// A model's calls as the runtime takes them, in this process's memory.
#pragma once

#include "dsl/graph/internal/lowering.h"
#include "generators/internal/c_writer.h"
#include "generators/internal/measure/problem.h"

namespace halyard::graph::internal {

struct ModelTables {
  struct Operator {
    CatalogEntry entry;
    LibraryOperator library;
    std::set<runtime::Key> keys = {};  // of the kernels that it needs
  };
  struct Step {
    std::string title;
    size_t op;
    std::vector<int64_t> params;
    Problem problem;   // the same call, on compact tensors
    runtime::Key key;  // of its kernel
  };

  // The groups of the back end `vendor` are offloaded.
  ModelTables(const Cut& cut, Backend backend, const std::string& vendor);

  const Cut& cut;
  Backend backend;
  Lowered lowered;
  std::vector<Operator> ops;
  std::vector<Step> steps;  // parallel to the lowered ones
};

}  // namespace halyard::graph::internal
