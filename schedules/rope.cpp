#include "dsl/registry.h"
#include "schedules/recipes.h"
#include "schedules/schedules.h"

namespace halyard {
namespace {

// Two stages go through the tokens together.
void share_tokens(Schedule& s, const std::string& first, const std::string& second) {
  s.fuse(second + ".batch", second + ".token");
  s.compute_with(second, parallel_through(s, first, first + ".token"));
}

// A token's angles are looked up and widened once for many heads.
void stage_angles(Schedule& s, const std::vector<std::string>& rotations) {
  for (const std::string& rotation : rotations) {
    const auto [group, head] = s.split(rotation + ".head", s.knob("heads_per_group", {128, 32, 8}));
    for (const char* table : {"cosine", "sine"})
      s.vectorize(s.buffer_at(table, group)["pair"], s.lanes());
  }
  s.compute_inline("cosine");
  s.compute_inline("sine");
}

}  // namespace

void schedule_rope_cpu(Schedule& s) {
  s.prefetch("x", "rotate.head", s.knob("heads_ahead", {16, 8, 32}));
  share_tokens(s, "rotate", "rest");
  stage_angles(s, {"rotate"});
  vectorize_store(s, "rotate");
  vectorize_store(s, "rest");
}

void schedule_rope_qk_cpu(Schedule& s) {
  s.prefetch("q", "q.head", s.knob("heads_ahead", {16, 8, 32}));
  s.prefetch("k", "k.token");
  share_tokens(s, "q", "k");
  stage_angles(s, {"q", "k"});
  vectorize_store(s, "q");
  vectorize_store(s, "k");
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
