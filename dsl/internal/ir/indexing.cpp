#include "dsl/internal/ir/indexing.h"

#include <ranges>

#include "base/text.h"
#include "dsl/internal/ir/sizes.h"

namespace halyard::internal {

namespace {

// A quotient whose remainder is another index is the number of a block, and the two together lose
// nothing.
Expr without_blocks(const Index& index, size_t axis) {
  const auto* quotient = index[axis].as<ir::Div>();
  const auto is_remainder = [&](const Expr& e) {
    const auto* remainder = e.as<ir::Mod>();
    return remainder != nullptr && ir::graph_equal(remainder->a, quotient->a);
  };
  return quotient != nullptr && std::ranges::any_of(index, is_remainder) ? quotient->a
                                                                         : index[axis];
}

}  // namespace

IndexingLoops indexing_loops(const Nest& nest, const Stage& consumer) {
  IndexingLoops found = {{consumer.name, names_of(consumer.axes)}};
  for (const Stage& stage : std::views::reverse(nest.stages)) {
    const auto own = found.find(stage.name);
    if (own == found.end()) continue;
    // A scan needs all the elements before the one that is read.
    if (stage.is_scan() && stage.name != consumer.name)
      own->second[index_of(stage.axes, stage.scanned)] = "";
    const auto loop_of = [&](const Expr& index) {
      const int axis = index_of(stage.axes, as_loop(index));
      return stage.name == consumer.name ? as_loop(index) : axis >= 0 ? own->second[axis] : "";
    };
    for (const std::string& input : stage.inputs) {
      if (nest.definition->readable(input) < 0)
        found[input].assign(nest.stage(input).axes.size(), "");
    }
    for (const Read& read : stage.reads()) {
      if (nest.definition->readable(read.name) >= 0) continue;
      const auto [entry, first] = found.try_emplace(read.name, read.index.size());
      for (size_t i = 0; i < read.index.size(); ++i) {
        const std::string loop = loop_of(read.index[i]);
        entry->second[i] = first || entry->second[i] == loop ? loop : "";
      }
    }
  }
  return found;
}

Expr without_quotients(const Expr& index) {
  return rewrite(index, [](const Expr& node) {
    return node.as<ir::Div>() != nullptr || dividend_of(node).defined() ? ir::make_zero(node.type())
                                                                        : node;
  });
}

bool steps_past_reductions(const Stage& stage, const Expr& index, const std::string& loop) {
  const Expr plain = without_hints(index);
  return std::ranges::all_of(stage.reductions, [&](const Axis& other) {
    if (other.name == loop || !ir::expr_uses_var(plain, other.name)) return true;
    const auto step = [&](const std::string& name) {
      return difference(ir::substitute(name, loop_variable(name) + 1, plain), plain);
    };
    // A reduction's extent may have been kept from going below 0.
    const Expr covered = step(other.name) * other.extent;
    return same_value(max(step(loop), 0), max(covered, 0)) ||
           ir::can_prove(step(loop) >= covered) ||
           (index_of(stage.reductions, loop) >= 0 && ir::is_const_one(step(loop)));
  });
}

Sharing::Sharing(const Nest& nest, const Stage& consumer) : consumer_(consumer.name) {
  for (const auto* list : {&consumer.axes, &consumer.reductions}) {
    for (const Axis& axis : *list) {
      if (!nest.runs_once(axis.extent)) counted_.insert(axis.name);
    }
  }
  axes_[consumer.name] = {};
  for (const Stage& stage : std::views::reverse(nest.stages)) {
    if (!axes_.contains(stage.name)) continue;
    if (stage.is_scan() && stage.name != consumer.name)
      axes_[stage.name][index_of(stage.axes, stage.scanned)].clear();
    std::map<std::string, Index> first_read;
    for (const Read& read : stage.reads()) {
      if (nest.definition->readable(read.name) >= 0) continue;
      const Index& other = first_read.try_emplace(read.name, read.index).first->second;
      const auto [entry, fresh] = axes_.try_emplace(read.name, read.index.size());
      for (size_t i = 0; i < read.index.size(); ++i) {
        ByLoop own = of_index(stage, without_blocks(read.index, i));
        const Elements most =
            ir::graph_equal(read.index[i], other[i]) ? Elements::distinct : Elements::overlapping;
        if (fresh) entry->second[i] = own;
        for (auto& [loop, elements] : entry->second[i])
          elements = std::min({elements, own[loop], most});
      }
    }
  }
}

Sharing::ByLoop Sharing::of_index(const Stage& stage, const Expr& index) const {
  const Expr undivided = without_quotients(index);
  ByLoop found;
  for (const std::string& loop : loops_in(undivided)) {
    const int axis = index_of(stage.axes, loop);
    const Elements most =
        steps_past_reductions(stage, undivided, loop) ? Elements::distinct : Elements::overlapping;
    const ByLoop inherited = stage.name == consumer_ ? ByLoop{{loop, Elements::distinct}}
                             : axis >= 0             ? axes_.at(stage.name)[axis]
                                                     : ByLoop{};
    for (const auto& [outer, elements] : inherited)
      found[outer] = std::max(found[outer], std::min(elements, most));
  }
  return found;
}

Sharing::Elements Sharing::along(const std::string& producer, const std::string& axis) const {
  if (!counted_.contains(axis) || !axes_.contains(producer)) return Elements::distinct;
  Elements best = Elements::same;
  for (const ByLoop& index : axes_.at(producer))
    best = index.contains(axis) ? std::max(best, index.at(axis)) : best;
  return best;
}

Sharing::Elements Sharing::along(const std::string& producer, const Level& loop) const {
  Elements worst = Elements::distinct;
  for (const std::string& axis : loop.origins) worst = std::min(worst, along(producer, axis));
  return worst;
}

}  // namespace halyard::internal
