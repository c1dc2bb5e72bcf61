#include "schedules/recipes.h"

#include <optional>

namespace halyard {
namespace {

// The loops of an output but its innermost, as one parallel loop. A scalar or a vector has none.
std::optional<Name> parallel_rows(Schedule& s, const Name& output) {
  const std::vector<Name> loops = s.get_loops()[output].loops();
  if (loops.size() < 2) return {};
  return parallel_through(s, output, loops[loops.size() - 2]);
}

}  // namespace

void move_inside(Schedule& s, const Name& stage, const std::vector<std::string>& loops) {
  const StageLoops own = s.get_loops()[stage];
  std::vector<Name> order = own.loops();
  for (const std::string& loop : loops) {
    std::erase_if(order, [&](const Name& name) { return name.text() == own[loop].text(); });
    order.push_back(own[loop]);
  }
  if (order.size() > 1) s.reorder(order);
}

void follow_last_axis(Schedule& s, const Name& stage) {
  if (s.variant("path", "last")) move_inside(s, stage, {"col"});
}

void vectorize_store(Schedule& s, const Name& output) {
  // Two vectors of f32 fill one of a 16-bit type.
  s.vectorize(s.get_loops()[output].loops().back(), s.knob("vectors", {2, 1, 4}) * s.lanes());
  if (s.knob("stream", {1, 0}).value() != 0) s.stream(output);
}

Name parallel_through(Schedule& s, const Name& stage, const Name& last) {
  std::vector<Name> loops;
  for (const Name& loop : s.get_loops()[stage].loops()) {
    loops.push_back(loop);
    if (loop.text() == last.text()) break;
  }
  Name fused = s.fuse(loops);
  s.parallel(fused);
  return fused;
}

void compute_per_row(Schedule& s, const std::vector<Name>& stages, const Name& row, int rank) {
  for (const Name& stage : stages) {
    s.compute_at(stage, row);
    // An addition takes up to four cycles, so a sum needs four vectors in flight. This is no knob:
    // it decides the order of the terms, and tuning must not change a result.
    const std::vector<Name> loops = s.get_loops()[stage].loops();
    if (std::ssize(loops) > rank) s.vectorize(loops.back(), 4 * s.lanes());
  }
}

void schedule_pointwise(Schedule& s, const Name& output) {
  for (const Name& stage : s.get_loops().producers(output)) s.compute_inline(stage);
  parallel_rows(s, output);
  vectorize_store(s, output);
}

void schedule_rows(Schedule& s, const Name& output, const Name& input) {
  const std::vector<Name> loops = s.get_loops()[output].loops();
  const int rank = static_cast<int>(loops.size()) - 1;
  if (rank > 0) s.prefetch(input, loops[rank - 1]);
  if (const auto row = parallel_rows(s, output))
    compute_per_row(s, s.get_loops().producers(output), *row, rank);
  vectorize_store(s, output);
}

}  // namespace halyard
