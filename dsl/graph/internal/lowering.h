// From groups to calls on buffers.
#pragma once

#include "dsl/graph/internal/cut.h"
#include "dsl/graph/internal/formula.h"
#include "dsl/graph/internal/placement.h"

namespace halyard::graph::internal {

// An output that is an input with more appended along an axis, as a decoder's keys and values are.
struct Cache {
  int past, present, axis;

  bool operator==(const Cache&) const = default;
};
std::vector<Cache> find_caches(const Graph& graph);

struct Lowered {
  using Home = runtime::Buffer::Home;
  struct Buffer {
    Home home;
    int place;  // which input, output or weight it is
    Dim bytes;
  };
  struct Port {
    Placed placed;
    int cache_axis = -1, past = -1;
    Dim capacity = 0;
  };
  // Each axis of its layout is one mode.
  struct Operand {
    int tensor;
    Placed placed;
  };
  struct Step {
    size_t group;  // past the last for a copy to an output, if there is no group
    runtime::Step::Kind kind = runtime::Step::Kind::call;
    std::shared_ptr<const Kernel> kernel = {};
    std::vector<Operand> operands = {};
    std::vector<Argument> params = {};
    std::map<std::string, Value> sized = {};  // the other parameters, as tensors of sizes
    // For `repeat`.
    int first = 0;
    Dim counter = 0, count = 0;
  };

  std::vector<Buffer> buffers;
  std::vector<Port> ports;  // the inputs, and then the outputs
  std::vector<Value> weights;
  std::vector<Step> steps;
};

// The groups of the back end `vendor` are offloaded. The ports of the caches may have spare room.
Lowered lower(const Cut& cut, const std::string& vendor, const std::vector<Cache>& caches);

}  // namespace halyard::graph::internal
