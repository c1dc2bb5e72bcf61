// Cutting a graph into groups, each of which one back end computes. See docs/graphs.md.
#pragma once

#include "dsl/graph/pattern.h"

namespace halyard::graph::internal {
struct Cut;
}

namespace halyard::graph {

struct Group {
  std::string pattern;             // its name in the table, or "halyard.pointwise"
  std::vector<std::string> nodes;  // their names, in order
};

// A near match.
struct Refusal {
  std::string pattern, node, reason;
};

class Partition {
 public:
  explicit Partition(std::shared_ptr<const internal::Cut> cut) : cut_(std::move(cut)) {}
  const internal::Cut& cut() const { return *cut_; }  // internal

  // In the order in which they run.
  std::vector<Group> groups() const;
  const std::vector<Refusal>& refusals() const;

  // The same groups, with this parameter set in each call of the operator.
  Partition with(const std::string& op, const std::string& param, const std::string& value) const;

 private:
  std::shared_ptr<const internal::Cut> cut_;
};

// Each back end in turn takes its matches, the largest first. What none takes is fused only within
// one of ONNX's operators, so with no back ends each of those is computed by itself. Throws an
// Error that names every node that nothing can compute.
Partition partition(const Graph& graph, const std::vector<std::string>& backends = {"halyard"},
                    const PatternTable& table = PatternTable::registered());

inline Partition partition_for_cudnn(const Graph& graph) {
  return partition(graph, {"cudnn", "halyard"});
}

}  // namespace halyard::graph
