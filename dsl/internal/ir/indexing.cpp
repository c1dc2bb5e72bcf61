#include "dsl/internal/ir/indexing.h"

#include <ranges>

#include "base/text.h"

namespace halyard::internal {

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

}  // namespace halyard::internal
