#include "schedules/gpu_recipes.h"
#include "schedules/internal/automatic.h"
#include "schedules/recipes.h"

namespace halyard::internal {
namespace {

constexpr int kThreads = 128;

// Returns whether the threads of a team share the stage's reduction.
bool share_reduction(Schedule& s, const std::string& name) {
  const Stage stage = stage_of(s, name);
  const std::string along = contiguous_reduction(nest_of(s), stage);
  if (along.empty() || stage.is_ordered()) return false;
  move_inside(s, name, {along});
  // Each thread has a copy of a reducer's state.
  gpu_share_row(s, name, stage.components() > 1 ? RowShare{256, 1} : RowShare{});
  return true;
}

}  // namespace

void schedule_top_gpu(Schedule& s, const Top& top) {
  const Stage stage = stage_of(s, top.name);
  const StageLoops own = s.get_loops()[top.name];
  std::vector<Name> loops = order_loops(s, top);

  const size_t all = loops.size();
  bool by_teams = stage.reduces() && share_reduction(s, top.name), has_rows = false;
  for (const auto& [name, depth] : top.inside) {
    by_teams |= share_reduction(s, name);
    has_rows |= depth < all;
  }
  if (all == 0) return;

  // The loop that the producers of a row are computed at, and the one for those of an element.
  std::optional<Name> row, element;
  if (has_rows) {
    element = gpu_share_row(s, own);
    loops.pop_back();
    row = s.gpu_pack(s.fuse(loops), kThreads)[1];
  } else if (by_teams) {
    element = s.gpu_pack(s.fuse(loops), kThreads)[1];
  } else if (stage.reduces()) {
    element = s.gpu_tile(s.fuse(loops), kThreads)[1];
  } else {
    element = gpu_flatten(s, own, top.inside.empty() ? s.lanes() : 1);
  }
  for (const auto& [name, depth] : top.inside) s.compute_at(name, depth < all ? *row : *element);
}

}  // namespace halyard::internal
