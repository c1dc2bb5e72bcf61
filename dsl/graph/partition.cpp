#include "dsl/graph/partition.h"

#include <ranges>

#include "base/text.h"
#include "dsl/graph/internal/cut.h"
#include "dsl/graph/internal/formula.h"
#include "dsl/graph/internal/scope.h"
#include "dsl/internal/driver/arguments.h"

namespace halyard::graph::internal {
namespace {

using Entry = graph::PatternTable::Entry;
using Group = Cut::Group;

class Partitioner {
 public:
  Partitioner(const graph::Graph& graph, const graph::PatternTable& table) : table_(table) {
    cut_.graph = graph;
    for (const auto& port : graph.inputs()) ports_.insert(&port.value.node()), discover(port.value);
    const Nodes declared = ports_;
    for (const auto& port : graph.outputs()) {
      outputs_.insert(&port.value.node());
      discover(port.value);
    }
    ports_.insert(outputs_.begin(), outputs_.end());
    for (const Scope::Reading& reading : graph.scope().readings) {
      outputs_.insert(&reading.element.node());
      discover(reading.element);
    }
    for (const Node* node : values_ | std::views::keys) {
      if (node->kind == kInput && !declared.contains(node))
        fail("{} is an input of another graph", quote(node->name));
      cut_.names[node] = node->name.empty() ? fmt::format("{}_{}", node->kind, cut_.names.size())
                                            : printable(node->name);
    }
  }

  // Unless it may `fuse`, a match stays within one of ONNX's operators.
  void take_matches(const std::string& backend, bool fuse = true) {
    std::vector<std::pair<const Entry*, Attempt>> found;
    for (const Entry& entry : table_.entries()) {
      if (backend_of(entry.name) != backend) continue;
      for (const auto& [node, value] : values_) {
        if (node->is_source() || owners_.contains(node)) continue;
        for (Attempt& attempt : match(entry.pattern, value)) {
          const auto is_apart = [&](const Node* n) { return n->origin != value.node().origin; };
          if (fuse || std::ranges::none_of(attempt.nodes, is_apart))
            found.emplace_back(&entry, std::move(attempt));
        }
      }
    }
    // The order of registration is the linker's, so a tie goes to the name with more parts.
    std::ranges::stable_sort(found, {}, [](const auto& f) {
      const std::string_view name = f.first->name;
      return std::tuple(-std::ssize(f.second.nodes), -std::ranges::count(name, '.'), name);
    });
    for (auto& [entry, attempt] : found) {
      if (std::ranges::none_of(attempt.nodes, [&](const Node* n) { return owners_.contains(n); }))
        consider(*entry, attempt);
    }
  }

  void take_recurrences(const std::function<Cut(const Graph&)>& cut_body) {
    for (const auto& [node, value] : values_) {
      if (!node->body) continue;
      owners_[node] = groups_.size();
      Group& group = groups_.emplace_back(
          Group{kOwnBackend + ".recurrence", {node}, {{nullptr, {}, {{"y", value}}}}});
      for (const Value& input : node->inputs)
        group.calls[0].inputs.emplace(std::to_string(group.calls[0].inputs.size()), input);
      find_edges(group);
      group.body = std::make_shared<Cut>(cut_body(*node->body));
    }
  }

  // Users come first, so a node can join the one group that needs it. A pattern may have looked
  // through a node, such as a causal mask, and then none does.
  void take_generated(bool fuse) {
    for (size_t g = 0; g < groups_.size(); ++g) {
      for (const Node* read : groups_[g].reads) needed_by_[read].insert(g);
    }
    for (const Node* node : outputs_) needed_by_[node].insert(SIZE_MAX);
    std::map<size_t, FormulaSize> sizes;
    for (const auto& [node, value] : values_ | std::views::reverse) {
      if (!node->is_generated() || owners_.contains(node) || !needed_by_.contains(node)) continue;
      const std::set<size_t>& users = needed_by_.at(node);
      const auto is_apart = [&](const Node* user) { return user->origin != node->origin; };
      if (node->is_elementwise() && (fuse || std::ranges::none_of(users_[node], is_apart)) &&
          users.size() == 1 && sizes.contains(*users.begin()) &&
          sizes.at(*users.begin()).absorb(*node)) {
        groups_[owners_[node] = *users.begin()].nodes.insert(node);
      } else {
        sizes.emplace(owners_[node] = groups_.size(), FormulaSize(*node, value));
        groups_.push_back({kOwnBackend + "." + kPointwiseName,
                           {node},
                           {{nullptr, {{"x", value}}, {{"y", value}}}}});
      }
      for (const Value& input : node->inputs) needed_by_[&input.node()].insert(owners_[node]);
    }
    for (const size_t g : sizes | std::views::keys) find_edges(groups_[g]);
  }

  Cut finish() {
    report_leftovers();
    std::vector<bool> done(groups_.size());
    for (const Scope::Reading& reading : cut_.graph.scope().readings) {
      schedule(&reading.element.node(), done);
      cut_.reads_after.push_back(cut_.groups.size());
    }
    for (const auto& port : cut_.graph.outputs()) schedule(&port.value.node(), done);
    for (const auto& [where, miss] : misses_) {
      if (!owners_.contains(*miss.nodes.rbegin())) continue;
      // The same nodes under another of the back end's names are no miss.
      const Group& taken = groups_[owners_.at(*miss.nodes.rbegin())];
      if (backend_of(taken.pattern) != backend_of(where.second) ||
          taken.pattern.ends_with(kPointwiseName) ||
          !std::ranges::includes(taken.nodes, miss.nodes, BySerial()))
        cut_.refusals.push_back({where.second, cut_.names.at(*miss.nodes.rbegin()), miss.reason});
    }
    return std::move(cut_);
  }

 private:
  struct Miss {
    Nodes nodes;
    int passed;
    std::string reason;
  };

  void discover(const Value& root) {
    for (std::vector<Value> waiting = {root}; !waiting.empty();) {
      const Value value = waiting.back().whole();
      waiting.pop_back();
      if (!values_.emplace(&value.node(), value).second) continue;
      for (const Value& input : value.node().inputs) {
        users_[&input.node()].insert(&value.node());
        waiting.push_back(input);
      }
    }
  }

  void consider(const Entry& entry, Attempt& attempt) {
    attempt.ports = &ports_;
    try {
      graph::Match match(attempt);
      entry.check(match);
      Group group{entry.name, attempt.nodes, std::move(attempt.calls)};
      ++attempt.passed;
      find_edges(group);
      check_edges(group);
      for (const Node* node : group.nodes) owners_[node] = groups_.size();
      if (group.writes.size() > 1)
        spans_.emplace((*group.nodes.rbegin())->serial, (*group.nodes.begin())->serial);
      groups_.push_back(std::move(group));
    } catch (const Attempt::Dropped&) {
      return;
    } catch (const Error& e) {
      // Of the ways to match at one node, the one that came nearest.
      const Miss miss{attempt.nodes, attempt.passed, printable(e.what(), SIZE_MAX)};
      Miss& known =
          misses_.try_emplace({attempt.result.node().serial, entry.name}, miss).first->second;
      if (miss.passed > known.passed) known = miss;
    }
  }

  // A check may have made nodes of its own for generated kernels, which are computed with the
  // group.
  void find_edges(Group& group) const {
    Nodes seen;
    const std::function<void(const Node&)> read = [&](const Node& node) {
      if (node.kind == kConstant || node.kind == kSizes || !seen.insert(&node).second) return;
      const bool is_inside = group.nodes.contains(&node) || !values_.contains(&node);
      if (!is_inside || !node.is_generated()) return void(group.reads.insert(&node));
      for (const Value& input : node.inputs) read(input.node());
    };
    for (const GraphCall& call : group.calls) {
      for (const Value& input : call.inputs | std::views::values) read(input.node());
      for (const Value& output : call.outputs | std::views::values) {
        // A temporary stays inside the group.
        const bool is_temporary = output.node().kind == kTemporary;
        (is_temporary ? seen : group.writes).insert(&output.node());
      }
    }
  }

  void check_edges(const Group& group) {
    if (!group.writes.contains(*group.nodes.rbegin()))
      fail("its check does not compute its result");
    for (const Node* node : group.nodes) {
      if (!group.writes.contains(node) &&
          (outputs_.contains(node) ||
           !std::ranges::includes(group.nodes, users_[node], BySerial())))
        fail("{} is used outside the match", cut_.names.at(node));
    }
    for (const Node* read : group.reads) {
      if (!values_.contains(read)) fail("its check makes a {}, which is not pointwise", read->kind);
      // A chain of nodes that leaves the match can come back only if it leaves before the end.
      if (group.nodes.contains(read) || (group.writes.size() > 1 && depends_on(read, group.nodes)))
        fail("fusing it would make a cycle through {}", cut_.names.at(read));
    }
  }

  // With the groups so far as single nodes.
  bool depends_on(const Node* start, const Nodes& targets) const {
    // No older node can, unless a group with several results joins it to a newer one.
    uint64_t oldest = (*targets.begin())->serial;
    for (auto span = spans_.rbegin(); span != spans_.rend() && span->first >= oldest; ++span)
      oldest = std::min(oldest, span->second);
    Nodes seen = {start};
    for (std::vector<const Node*> waiting = {start}; !waiting.empty();) {
      const Node* node = waiting.back();
      waiting.pop_back();
      if (targets.contains(node)) return true;
      Nodes before = owners_.contains(node) ? groups_[owners_.at(node)].reads : Nodes();
      for (const Value& input : node->inputs) before.insert(&input.node());
      for (const Node* next : before) {
        if (next->serial >= oldest && seen.insert(next).second) waiting.push_back(next);
      }
    }
    return false;
  }

  void report_leftovers() const {
    std::vector<std::string> lines;
    for (const auto& [node, value] : values_) {
      if (node->is_source() || node->is_generated() || owners_.contains(node)) continue;
      std::string reason = "no pattern computes it in " + name_of(node->dtype);
      for (const auto& [where, miss] : misses_) {
        if (miss.nodes == Nodes{node} && backend_of(where.second) == kOwnBackend)
          reason = miss.reason;
      }
      lines.push_back(fmt::format("\n  {} ({}): {}", cut_.names.at(node), node->kind, reason));
    }
    if (!lines.empty()) fail("these nodes cannot be compiled:{}", fmt::join(lines, ""));
  }

  // Depth first, so that few results wait at once.
  void schedule(const Node* node, std::vector<bool>& done) {
    if (node->is_source() || done[owners_.at(node)]) return;
    const Group& group = groups_[owners_.at(node)];
    done[owners_.at(node)] = true;
    for (const Node* read : group.reads) schedule(read, done);
    cut_.groups.push_back(group);
  }

  const graph::PatternTable& table_;
  Cut cut_;
  std::map<const Node*, Value, BySerial> values_;
  std::map<const Node*, Nodes> users_;
  Nodes ports_, outputs_;
  std::vector<Group> groups_;
  std::map<const Node*, size_t> owners_;
  std::map<const Node*, std::set<size_t>> needed_by_;
  std::map<uint64_t, uint64_t>
      spans_;  // the last and the first node of each group with several results
  std::map<std::pair<uint64_t, std::string>, Miss> misses_;  // by result and pattern
};

Cut cut_graph(const Graph& graph, const std::vector<std::string>& backends,
              const graph::PatternTable& table) {
  Partitioner partitioner(graph, table);
  for (const std::string& backend : backends) partitioner.take_matches(backend);
  partitioner.take_matches(kOwnBackend, false);
  partitioner.take_recurrences([&](const Graph& body) { return cut_graph(body, backends, table); });
  partitioner.take_generated(std::ranges::count(backends, kOwnBackend) > 0);
  Cut cut = partitioner.finish();
  for (const Graph& other : graph.alternatives)
    cut.alternatives.push_back(cut_graph(other, backends, table));
  return cut;
}

void set_everywhere(Cut& cut, const std::string& op, const Argument& setting) {
  for (Cut& other : cut.alternatives) set_everywhere(other, op, setting);
  for (Cut::Group& group : cut.groups) {
    if (group.body) set_everywhere(*(group.body = std::make_shared<Cut>(*group.body)), op, setting);
    for (GraphCall& call : group.calls) {
      if (!call.kernel || call.kernel->identity != op) continue;
      std::erase_if(call.params, [&](const Argument& old) { return old.name == setting.name; });
      call.sized.erase(setting.name);
      call.params.push_back(setting);
    }
  }
}

}  // namespace
}  // namespace halyard::graph::internal

namespace halyard::graph {

std::vector<Group> Partition::groups() const {
  std::vector<Group> groups;
  for (const internal::Cut::Group& group : cut_->groups) {
    groups.push_back({group.pattern, {}});
    for (const internal::Node* node : group.nodes)
      groups.back().nodes.push_back(cut_->names.at(node));
  }
  return groups;
}

const std::vector<Refusal>& Partition::refusals() const { return cut_->refusals; }

Partition Partition::with(const std::string& op, const std::string& param,
                          const std::string& value) const {
  const Argument setting(param, value);
  internal::within(op, [&] { return internal::flatten(internal::interface_of(op), {setting}); });
  auto cut = std::make_shared<internal::Cut>(*cut_);
  internal::set_everywhere(*cut, op, setting);
  return Partition(cut);
}

Partition partition(const Graph& graph, const std::vector<std::string>& backends,
                    const PatternTable& table) {
  if (graph.outputs().empty()) internal::fail("the graph has no outputs");
  std::set<std::string> known = {internal::kOwnBackend};
  for (const PatternTable::Entry& entry : table.entries())
    known.insert(internal::backend_of(entry.name));
  for (const std::string& backend : backends) {
    if (!known.contains(backend))
      throw Error(internal::unknown("back end", backend, {known.begin(), known.end()}));
  }
  return Partition(std::make_shared<internal::Cut>(internal::cut_graph(graph, backends, table)));
}

}  // namespace halyard::graph
