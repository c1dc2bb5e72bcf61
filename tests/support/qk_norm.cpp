// An operator from outside Halyard: RMSNorm over each head of the queries and the keys, as in
// Qwen3.
#include "dsl/halyard.h"
#include "ops/norm.h"
#include "schedules/gpu_recipes.h"
#include "schedules/recipes.h"

using namespace halyard;

namespace {

void qk_norm(Op& op) {
  op.describe("RMSNorm over each head of q and of k, in place.");
  auto eps = op.param("eps", 1e-6);
  auto q = op.inout("q", "[S, Hq, D]"), k = op.inout("k", "[S, Hk, D]");
  auto q_weight = op.input("q_weight", "[D]"), k_weight = op.input("k_weight", "[D]");
  auto [token, head, col] = op.loops("token", "head", "col");

  auto q_scale = inverse_rms(op.scope("q_norm"), q, {token, head}, op.dim("D"), eps);
  auto k_scale = inverse_rms(op.scope("k_norm"), k, {token, head}, op.dim("D"), eps);
  q(token, head, col) = q(token, head, col) * q_scale(token, head) * q_weight(col);
  k(token, head, col) = k(token, head, col) * k_scale(token, head) * k_weight(col);
}

void schedule_qk_norm_cpu(Schedule& s) {
  s.compute_with("k", "q.token");
  s.parallel("q.token");
  for (const std::string x : {"q", "k"}) {
    compute_per_row(s, {x + "_norm.squares", x + "_norm.inverse_rms"}, x + ".head", 2);
    vectorize_store(s, x);
  }
}

void schedule_qk_norm_gpu(Schedule& s) {
  const auto [blocks, q_head] = gpu_rows(s, "q");
  const Name k_head = gpu_rows(s, "k")[1];
  s.compute_with("k", blocks);
  gpu_compute_per_row(s, {"q_norm.squares", "q_norm.inverse_rms"}, q_head, 2);
  gpu_compute_per_row(s, {"k_norm.squares", "k_norm.inverse_rms"}, k_head, 2);
}

HALYARD_OPERATOR(qk_norm);
HALYARD_CPU_SCHEDULE(qk_norm, schedule_qk_norm_cpu);
HALYARD_GPU_SCHEDULE(qk_norm, schedule_qk_norm_gpu);

}  // namespace
