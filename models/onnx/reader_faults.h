// Why a model cannot be compiled.
#pragma once

#include <fmt/format.h>

#include <map>
#include <set>
#include <string>
#include <vector>

namespace halyard::graph::internal {

// One line for each operator and reason.
class NodeFaults {
 public:
  void add(const std::string& kind, const std::string& node, const std::string& reason,
           bool is_missing) {
    const auto [entry, fresh] = places_.try_emplace({kind, reason}, lines_.size());
    if (fresh) lines_.push_back({kind, node, reason, {}});
    lines_[entry->second].nodes.insert(node);
    has_missing |= is_missing;
  }
  bool empty() const { return lines_.empty(); }
  std::string text() const {
    std::string all;
    for (const auto& [kind, first, reason, nodes] : lines_)
      all += fmt::format(
          "\n  {} ({}{}): {}", kind,
          nodes.size() == 1 ? "1 node, " : fmt::format("{} nodes, first ", nodes.size()), first,
          reason);
    return all;
  }

  bool has_missing = false;

 private:
  struct Line {
    std::string kind, first, reason;
    std::set<std::string> nodes;
  };
  std::vector<Line> lines_;
  std::map<std::pair<std::string, std::string>, size_t> places_;
};

}  // namespace halyard::graph::internal
