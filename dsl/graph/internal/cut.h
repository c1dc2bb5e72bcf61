// What a Partition holds.
#pragma once

#include "dsl/graph/internal/attempt.h"
#include "dsl/graph/partition.h"

namespace halyard::graph::internal {

inline const std::string kOwnBackend = "halyard";

inline std::string backend_of(const std::string& pattern) {
  return pattern.substr(0, pattern.find('.'));
}

struct Cut {
  struct Group {
    std::string pattern;
    Nodes nodes;
    std::vector<GraphCall> calls;
    Nodes reads = {}, writes = {};   // the graph's nodes, without its constants
    std::shared_ptr<Cut> body = {};  // of a recurrence
  };

  // "halyard.rmsnorm at h"
  std::string title(const Group& group) const {
    return group.pattern + " at " + names.at(*group.nodes.rbegin());
  }

  graph::Graph graph;
  std::vector<Group> groups;        // in the order in which they run
  std::vector<size_t> reads_after;  // for each of its readings: after so many groups
  std::vector<Cut> alternatives;
  std::vector<graph::Refusal> refusals;
  // Of each node that the outputs depend on. They fit on a line.
  std::map<const Node*, std::string, BySerial> names;
};

}  // namespace halyard::graph::internal
