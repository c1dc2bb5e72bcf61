#include "dsl/registry.h"
#include "schedules/gpu_recipes.h"
#include "schedules/recipes.h"

namespace halyard {
namespace {

// Setting up a head's short loop costs a quarter of the time, unless its size is known.
constexpr int kUsualWidth = 128;

// Two stages go through the tokens together.
void share_tokens(Schedule& s, const std::string& first, const std::string& second) {
  s.fuse(second + ".batch", second + ".token");
  s.compute_with(second, parallel_through(s, first, first + ".token"));
}

void inline_angles(Schedule& s) {
  s.compute_inline("cosine");
  s.compute_inline("sine");
}

// A thread owns both elements of its pairs, so in place it races with no other. The threads of a
// token find its angles in the cache.
Name flatten_pairs(Schedule& s, const Name& rotation) {
  return gpu_flatten(s, rotation, s.variant("interleaved") ? s.lanes() / 2 : s.lanes());
}

// A token's angles are looked up and widened once for many heads.
void stage_angles(Schedule& s, const std::vector<std::string>& rotations) {
  for (const std::string& rotation : rotations) {
    const auto [group, head] = s.split(rotation + ".head", s.knob("heads_per_group", {128, 32, 8}));
    for (const char* table : {"cosine", "sine"})
      s.vectorize(s.buffer_at(table, group)["pair"], s.lanes());
  }
  inline_angles(s);
}

void schedule_rope_cpu(Schedule& s) {
  s.prefetch("x", "rotate.head", s.knob("heads_ahead", {16, 8, 32}));
  share_tokens(s, "rotate", "rest");
  stage_angles(s, {"rotate"});
  vectorize_store(s, "rotate");
  vectorize_store(s, "rest");
  s.specialize("R", kUsualWidth);
}

void schedule_rope_qk_cpu(Schedule& s) {
  s.prefetch("q", "q.head", s.knob("heads_ahead", {16, 8, 32}));
  s.prefetch("k", "k.token");
  share_tokens(s, "q", "k");
  stage_angles(s, {"q", "k"});
  vectorize_store(s, "q");
  vectorize_store(s, "k");
  s.specialize("R", kUsualWidth);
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

void schedule_rope_gpu(Schedule& s) {
  const Name thread = flatten_pairs(s, "rotate");
  gpu_flatten(s, "rest", s.lanes());
  s.compute_with("rest", thread);
  inline_angles(s);
}

void schedule_rope_qk_gpu(Schedule& s) {
  const Name thread = flatten_pairs(s, "q");
  flatten_pairs(s, "k");
  s.compute_with("k", thread);
  inline_angles(s);
}

// A thread block works out its tokens' angles once, in shared memory, for all of their heads.
void schedule_rope_2d_gpu(Schedule& s) {
  const auto [pairs, once, pair] = s.gpu_spread(s.vectorize("rotate.pair", s.lanes()), 8);
  const auto [heads, each, head] = s.gpu_spread("rotate.head", 16, 2);
  s.gpu_threads("rotate.half");
  s.reorder(pairs, once, heads, each, head, "rotate.half", pair);
  s.gpu_pack("rotate.token", 256);
  s.gpu_blocks("rotate.batch");
  s.compute_inline("turns");
  for (const char* stage : {"frequency", "cosine", "sine"}) {
    s.compute_at(stage, once);
    const std::vector<Name> loops = s.get_loops()[stage].loops();
    s.gpu_threads(loops.size() > 1 ? s.fuse(loops) : loops[0], 256);
  }
}

HALYARD_CPU_SCHEDULE(rope, schedule_rope_cpu);
HALYARD_CPU_SCHEDULE(rope_qk, schedule_rope_qk_cpu);
HALYARD_CPU_SCHEDULE(rope_2d, schedule_rope_2d_cpu);
HALYARD_GPU_SCHEDULE(rope, schedule_rope_gpu);
HALYARD_GPU_SCHEDULE(rope_qk, schedule_rope_qk_gpu);
HALYARD_GPU_SCHEDULE(rope_2d, schedule_rope_2d_gpu);

}  // namespace
}  // namespace halyard
