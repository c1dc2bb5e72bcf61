// From groups to calls on buffers.
#pragma once

#include "dsl/graph/internal/cut.h"
#include "dsl/graph/internal/formula.h"
#include "runtime/model/model.h"

namespace halyard::graph::internal {

struct Lowered {
  struct Step {
    size_t group;    // past the last for a copy to an output, if there is no group
    std::string op;  // equal for equal entries
    CatalogEntry entry;
    std::vector<runtime::Operand> operands;
    std::vector<Argument> params;
    bool offloaded = false;
  };
  struct Weight {
    Value value;
    int buffer;
  };

  // A weight's place is not set yet.
  std::vector<runtime::Buffer> buffers;
  std::vector<runtime::Operand> inputs, outputs;
  std::vector<Weight> weights;
  std::vector<Step> steps;
};

// The groups of the back end `vendor` are offloaded.
Lowered lower(const Cut& cut, const std::string& vendor);

}  // namespace halyard::graph::internal
