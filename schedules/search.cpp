#include "schedules/search.h"

#include "schedules/gpu_recipes.h"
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
  const internal::Stage own = internal::stage_of(s, stage);
  const std::vector<Name> loops = s.get_loops()[stage].loops();
  const auto first_term = loops.begin() + std::ssize(own.axes);
  const std::vector<Name> axes(loops.begin(), first_term), terms(first_term, loops.end());
  if (!own.reduces() || own.is_ordered()) {
    // The terms of a fold do not depend on its state, so several can be loaded at once.
    if (own.reduces()) s.unroll(terms.back(), 16);
    s.gpu_tile(s.fuse(axes), 64);
    return;
  }
  if (own.binned_axis()) {
    // A thread block takes a part of the row, with a thread for each bin. So its threads agree on
    // which keys to skip.
    const StageLoops partial = s.rfactor(s.split_into(terms[0], 256)[0]);
    const Name bin = partial[own.axes.back().name];
    std::vector<Name> outer = partial.loops();
    outer.erase(outer.end() - std::ssize(terms), outer.end());
    std::erase_if(outer, [&](const Name& loop) { return loop.text() == bin.text(); });
    outer.push_back(bin);
    s.reorder(outer);
    s.gpu_threads(bin);
    gpu_blocks_through(s, outer.end()[-2]);
  }
  s.gpu_spread(s.get_loops()[stage].loops().back(), 1024, 8);
  s.gpu_pack(s.fuse(axes), 128);
}

}  // namespace halyard
