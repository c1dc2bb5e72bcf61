#include "dsl/internal/schedule/reindex.h"

#include <ranges>

#include "base/text.h"
#include "dsl/internal/schedule/directives.h"

namespace halyard::internal {

Reindexing::Reindexing(const Nest& nest, const Stage& consumer, std::string loop)
    : loop_(std::move(loop)), loops_(indexing_loops(nest, consumer)) {
  for (const Stage& stage : std::views::reverse(nest.stages)) {
    if (stage.name != consumer.name && follows(nest, stage, consumer))
      followers_.push_back(stage.name);
  }
}

bool Reindexing::follows(const Nest& nest, const Stage& stage, const Stage& consumer) const {
  const auto own = loops_.find(stage.name);
  if (own == loops_.end() || std::ranges::count(own->second, loop_) != 1 ||
      !is_unscheduled(nest, stage))
    return false;
  return std::ranges::all_of(nest.consumers(stage), [&](const Stage* reader) {
    return reader->name == consumer.name || std::ranges::count(followers_, reader->name) > 0;
  });
}

bool Reindexing::indexes(const std::string& follower, const std::string& loop) const {
  return std::ranges::count(loops_.at(follower), loop) > 0;
}

void Reindexing::apply(Nest& nest, const std::vector<Axis>& outer, const Axis& inner,
                       const Expr& value) {
  outer_ = outer;
  value_ = value;
  for (const std::string& name : followers_) redefine(nest.stage(name), inner);
}

void Reindexing::redefine(Stage& follower, const Axis& inner) const {
  // The axes that the consumer's loops stand for take those loops' names, and the others give way.
  std::map<std::string, Expr> renamed;
  std::vector<Axis> axes = outer_;
  const auto keep = [&](Axis axis) {
    const std::string before = axis.name;
    while (axis.name == loop_ || index_of(outer_, axis.name) >= 0 ||
           (axis.name != before && index_of(follower.levels, axis.name) >= 0))
      axis.name += "_";
    renamed[before] = loop_variable(axis.name);
    if (follower.scanned == before) follower.scanned = axis.name;
    return axis;
  };
  for (size_t i = 0; const std::string& loop : loops_.at(follower.name)) {
    const Axis& axis = follower.axes[i++];
    if (loop == loop_) axes.push_back(inner);
    if (loop == loop_ || index_of(outer_, loop) >= 0) {
      renamed[axis.name] = loop_variable(loop);
    } else {
      axes.push_back(keep(axis));
    }
  }
  for (Axis& axis : follower.reductions) axis = keep(axis);
  follower.axes = axes;
  follower.rewrite_expressions(
      [&](const Expr& e) { return convert(substitute_loops(renamed, e)); });
  follower.reset_levels();
}

Expr Reindexing::convert(const Expr& e) const {
  // First the reads, in which a stand-in keeps the loop from being replaced by its value.
  const std::string kept = "#kept";
  const Expr read_anew = rewrite(e, [&](const Expr& node) {
    const auto read = as_read(node);
    if (!read || std::ranges::count(followers_, read->name) == 0) return node;
    Index index;
    for (const Axis& axis : outer_) index.push_back(loop_variable(axis.name));
    for (size_t i = 0; const std::string& loop : loops_.at(read->name)) {
      if (index_of(outer_, loop) < 0)
        index.push_back(loop == loop_ ? loop_variable(kept) : read->index[i]);
      ++i;
    }
    return make_read(node.type(), {read->name, index, read->component});
  });
  return substitute_loops({{loop_, value_}, {kept, loop_variable(loop_)}}, read_anew);
}

std::vector<Axis> outer_axes(const Stage& stage, const Expr& bounds) {
  std::vector<Axis> axes = stage.axes;
  while (!axes.empty() && axes.back().tiling != Axis::Tiling::tile &&
         !ir::expr_uses_var(bounds, axes.back().name))
    axes.pop_back();
  return axes;
}

void require_only_reduction(const Nest& nest, const Place& loop) {
  const Stage& stage = nest.stage(loop.stage);
  if (!nest.level(loop).reduces) fail("{} is not a reduction", loop.text());
  if (stage.kind == Stage::Kind::fold && !stage.reducer)
    fail("{} is a fold, whose steps are in order", stage.name);
  if (stage.reductions.size() > 1) fail("{} reduces over other loops too: use rfactor", stage.name);
  require_unscheduled(nest, stage);
}

void require_free_name(const Stage& stage, const std::string& loop) {
  if (index_of(stage.levels, loop) >= 0) fail("{} has a loop named {} already", stage.name, loop);
}

}  // namespace halyard::internal
