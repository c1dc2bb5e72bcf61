#include "dsl/registry.h"
#include "schedules/recipes.h"
#include "schedules/schedules.h"

namespace halyard {
namespace {

// Two stages go through the tokens together. A token's angles are widened once for all its heads.
void share_tokens(Schedule& s, const std::string& first, const std::string& second) {
  s.fuse(second + ".batch", second + ".token");
  const Name token = parallel_through(s, first, first + ".token");
  s.compute_with(second, token);
  for (const std::string table : {"cosine", "sine"}) {
    s.compute_at(table, token);
    s.vectorize(table + ".pair", s.lanes());
  }
}

}  // namespace

void schedule_rope_cpu(Schedule& s) {
  share_tokens(s, "rotate", "rest");
  vectorize_store(s, "rotate");
  vectorize_store(s, "rest");
}

void schedule_rope_qk_cpu(Schedule& s) {
  share_tokens(s, "q", "k");
  const Size width = s.knob("vectors", {2, 1, 4}) * s.lanes();
  s.vectorize("q.pair", width);
  s.vectorize("k.pair", width);
}

void schedule_rope_2d_cpu(Schedule& s) {
  const Name token = parallel_through(s, "rotate", "rotate.token");
  for (const std::string stage : {"turns", "cosine", "sine"}) {
    s.compute_at(stage, token);
    s.vectorize(stage + ".pair", s.lanes());
  }
  // A quarter of a head is often just one vector.
  s.vectorize("rotate.pair", s.lanes());
  s.unroll("rotate.half");
}

HALYARD_CPU_SCHEDULE(rope, schedule_rope_cpu);
HALYARD_CPU_SCHEDULE(rope_qk, schedule_rope_qk_cpu);
HALYARD_CPU_SCHEDULE(rope_2d, schedule_rope_2d_cpu);

}  // namespace halyard
