#include "dsl/internal/gpu/pipeline.h"

namespace halyard::internal::gpu {

Pipeline::Pipeline(const Layout& layout, const Place& loop) {
  const Nest& nest = layout.nest;
  const std::vector<const Stage*> producers = nest.producers_at(loop);
  const auto step_of = [&](const Stage* stage) {
    while (stage->at && std::ranges::count(producers, stage) == 0)
      stage = &nest.stage(stage->at->stage);
    return static_cast<size_t>(std::ranges::find(producers, stage) - producers.begin());
  };
  const auto is_local = [&](const Read& read) {
    return nest.definition->readable(read.name) < 0 && nest.stage(read.name).at;
  };
  std::vector<Group> singles;
  for (const Stage* stage : producers) {
    if (!layout.of(*stage).is_operand || nest.level(loop).kind != Level::Kind::serial ||
        std::ranges::any_of(stage->reads(), is_local))
      continue;
    Group& group = singles.emplace_back(Group{{stage}, SIZE_MAX, 0});
    for (const Stage* consumer : nest.consumers(*stage)) {
      group.first_step = std::min(group.first_step, step_of(consumer));
      group.last_step = std::max(group.last_step, step_of(consumer));
    }
    buffers_ = std::min(buffers_, stage->storage.buffers);
  }
  std::ranges::stable_sort(singles, {}, &Group::first_step);
  for (const Group& single : singles) {
    if (groups_.empty() || groups_.back().last_step < single.first_step) {
      groups_.push_back(single);
    } else {
      groups_.back().stages.push_back(single.stages[0]);
      groups_.back().last_step = std::max(groups_.back().last_step, single.last_step);
    }
  }
  if (uses_ahead() < 1) groups_.clear();
}

bool Pipeline::contains(const Stage* stage) const {
  return std::ranges::any_of(
      groups_, [&](const Group& group) { return std::ranges::count(group.stages, stage) > 0; });
}

Pipeline::Fill Pipeline::fill_for(int use) const {
  const int count = static_cast<int>(groups_.size());
  return {groups_[use % count].stages, use / count};
}

std::vector<Pipeline::Fill> Pipeline::first_fills() const {
  std::vector<Fill> fills;
  for (int use = 0; use < uses_ahead(); ++use) fills.push_back(fill_for(use));
  return fills;
}

std::optional<Pipeline::Fill> Pipeline::fill_at(size_t step) const {
  const auto group = std::ranges::find(groups_, step, &Group::first_step);
  if (group == groups_.end()) return {};
  return fill_for(static_cast<int>(group - groups_.begin()) + uses_ahead());
}

}  // namespace halyard::internal::gpu
