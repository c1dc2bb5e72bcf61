#include "dsl/graph/internal/in_place.h"

#include <utility>

namespace halyard::graph::internal {

std::vector<int> reuse_inputs(Lowered& lowered, std::vector<int> merged,
                              const std::vector<std::vector<InPlacePair>>& pairs) {
  const auto rename = [&](Lowered::Step& step) {
    for (Lowered::Operand& operand : step.operands) {
      for (int& b = operand.placed.buffer; merged[b] != b;) b = merged[b] = merged[merged[b]];
    }
  };
  std::vector<int> first(lowered.buffers.size(), INT32_MAX), last(lowered.buffers.size()), replaced;
  for (int s = 0; Lowered::Step& step : lowered.steps) {
    rename(step);
    for (const auto& [tensor, placed] : step.operands)
      first[placed.buffer] = std::min(first[placed.buffer], s), last[placed.buffer] = s;
    // What a loop reads from before it is needed in every iteration.
    for (size_t b = 0; step.kind == runtime::Step::Kind::repeat && b < last.size(); ++b) {
      if (first[b] < step.first && last[b] >= step.first) last[b] = s;
    }
    ++s;
  }
  for (int s = 0; const Lowered::Step& step : lowered.steps) {
    replaced.push_back(-1);
    const auto is_alone = [&](const Placed& own) {
      return std::ranges::count(step.operands, own.buffer,
                                [](const auto& o) { return o.placed.buffer; }) == 1;
    };
    for (const auto& [output, input] : pairs[s]) {
      const Placed &y = step.operands[output].placed, &x = step.operands[input].placed;
      Lowered::Buffer &old = lowered.buffers[x.buffer], &own = lowered.buffers[y.buffer];
      if (first[y.buffer] != s || last[x.buffer] != s || old.home != Lowered::Home::workspace ||
          old.bytes != own.bytes || !is_alone(x) || !is_alone(y) || x.dtype != y.dtype ||
          x.layout != y.layout)
        continue;
      first[y.buffer] = first[x.buffer];
      merged[x.buffer] = y.buffer;
      replaced.back() = input;
    }
    ++s;
  }
  std::ranges::for_each(lowered.steps, rename);
  for (size_t b = 0; b < merged.size(); ++b) {
    if (std::cmp_not_equal(merged[b], b)) lowered.buffers[b].bytes = 0;
  }
  return replaced;
}

}  // namespace halyard::graph::internal
