#include "schedules/search.h"

#include "schedules/internal/analysis.h"
#include "schedules/recipes.h"

namespace halyard {

void schedule_search(Schedule& s, const Name& stage) {
  const internal::Stage own = internal::stage_of(s, stage);
  const StageLoops loops = s.get_loops()[stage];
  if (own.binned_axis()) return move_inside(s, stage, {own.axes.back().name});
  if (own.reduces() && !own.is_ordered()) s.vectorize(loops.loops().back(), s.lanes());
}

void schedule_search_gpu(Schedule& s, const Name& stage) {
  std::vector<Name> axes = s.get_loops()[stage].loops();
  axes.erase(axes.begin() + std::ssize(internal::stage_of(s, stage).axes), axes.end());
  s.gpu_tile(s.fuse(axes), 64);
}

}  // namespace halyard
