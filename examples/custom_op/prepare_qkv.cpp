// All that Qwen3 does between its projections and attention, in one kernel.
#include "dsl/halyard.h"
#include "ops/norm.h"
#include "ops/rope.h"
#include "schedules/gpu_recipes.h"
#include "schedules/recipes.h"

using namespace halyard;

namespace {

void prepare_qkv(Op& op) {
  op.describe("Normalises and turns each head of q and k, and puts k and v in the caches.");
  auto eps = op.param("eps", 1e-6);
  auto q = op.inout("q", "[S, Hq, D]");
  auto k = op.input("k", "[S, Hk, D]"), v = op.input("v", "[S, Hk, D]");
  auto q_weight = op.input("q_weight", "[D]"), k_weight = op.input("k_weight", "[D]");
  auto cos = op.input("cos", "[P, D/2]", {.type = f32}),
       sin = op.input("sin", "[P, D/2]", {.type = f32});
  auto k_cache = op.inout("k_cache", "[C, Hk, D]"), v_cache = op.inout("v_cache", "[C, Hk, D]");
  auto positions = op.indices("positions", "[S]", {.below = "P"});
  auto slots = op.indices("slots", "[S]", {.below = "C"});
  auto [token, head, col] = op.loops("token", "head", "col");
  const Expr i = op.loop("pair", "D/2"), j = i + op.dim("D/2");
  const Index row = {token, head}, slot = {slots(token), head}, angle = {positions(token), i};

  const auto turned = [&](const Op& scope, const Tensor& x, const Tensor& weight) {
    const Expr scale = inverse_rms(scope, x, row, op.dim("D"), eps)(row);
    return rotate(x(row, i) * scale * weight(i), x(row, j) * scale * weight(j), cos(angle),
                  sin(angle));
  };
  q(row, scatter(i, j)) = turned(op.scope("q_norm"), q, q_weight);
  k_cache(slot, scatter(i, j)) = turned(op.scope("k_norm"), k, k_weight);
  v_cache(slot, col) = v(row, col);
}

// A thread takes a token at a time, and each of its heads is read from memory once.
void schedule_cpu(Schedule& s) {
  s.prefetch("q", "q.head", s.knob("heads_ahead", {8, 2, 4, 16, 32}));
  s.prefetch("k", "k_cache.token");
  s.prefetch("v", "v_cache.token");
  s.parallel("q.token");
  s.compute_with("k_cache", "q.token");
  s.compute_with("v_cache", "q.token");
  for (const std::string output : {"q", "k_cache", "v_cache"}) {
    compute_per_row(s, s.get_loops().producers(output), output + ".head", 2);
    vectorize_store(s, output);
  }
}

// A few threads share each head, and the three outputs share one launch.
void schedule_gpu(Schedule& s) {
  for (const char* output : {"q", "k_cache", "v_cache"}) schedule_rows_gpu(s, output);
  const Name blocks = s.get_loops()["q"].loops().front();
  s.compute_with("k_cache", blocks);
  s.compute_with("v_cache", blocks);
}

HALYARD_OPERATOR(prepare_qkv);
HALYARD_CPU_SCHEDULE(prepare_qkv, schedule_cpu);
HALYARD_GPU_SCHEDULE(prepare_qkv, schedule_gpu);

}  // namespace
