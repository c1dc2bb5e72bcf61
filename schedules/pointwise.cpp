// The operators that compute each element of y from one place in their inputs.
#include "dsl/registry.h"
#include "schedules/gpu_recipes.h"
#include "schedules/recipes.h"

namespace halyard {
namespace {

void schedule_elementwise_cpu(Schedule& s) { schedule_pointwise(s, "y"); }

// A long chain of arithmetic wants more vectors in flight.
void schedule_activation_cpu(Schedule& s) {
  s.parallel("y.row");
  s.vectorize("y.col", s.knob("width", {64, 16, 32}));
  s.stream("y");
}

void schedule_elementwise_gpu(Schedule& s) { schedule_pointwise_gpu(s, "y"); }

// The kernels that are generated for a graph's pointwise nodes. A dense tensor is one long row.
void schedule_formula_cpu(Schedule& s) {
  const bool dense = s.variant("path", "dense");
  if (dense) vectorize_store(s, "y");
  parallel_through(
      s, "y", s.split(s.get_loops()["y"].loops().end()[dense ? -2 : -1], dense ? 256 : 4096)[0]);
}

void schedule_embedding_cpu(Schedule& s) {
  schedule_elementwise_cpu(s);
  s.buffer_at("ids", "y.row");
}

// Sixteen values share a scale in every format, and have their codes side by side in most. With
// the largest block unrolled, each field is at a constant place.
void schedule_decoding_cpu(Schedule& s) {
  s.compute_inline("weight_decoded");
  s.parallel("y.row");
  s.unroll(s.vectorize("y.col", 16), 16);
  s.buffer_at("ids", "y.row");
}

void schedule_repeat_cpu(Schedule& s) {
  follow_last_axis(s, "y");
  specialize_short_rows(s, s.get_loops()["y"].loops().back());
  share_outer_axes(s, "y");
  vectorize_store(s, "y");
}

void schedule_repeat_gpu(Schedule& s) {
  follow_last_axis(s, "y");
  schedule_pointwise_gpu(s, "y");
}

void schedule_concat_cpu(Schedule& s) {
  for (const char* store : {"first", "second"}) {
    follow_last_axis(s, store);
    if (!s.variant("path", "last")) specialize_short_rows(s, s.get_loops()[store]["inner"], 8);
    share_outer_axes(s, store);
    vectorize_store(s, store);
  }
}

void schedule_concat_gpu(Schedule& s) {
  for (const char* store : {"first", "second"}) {
    follow_last_axis(s, store);
    gpu_flatten(s, store, s.lanes());
  }
}

HALYARD_CPU_SCHEDULE(halyard_formula, schedule_formula_cpu);
HALYARD_GPU_SCHEDULE(halyard_formula, schedule_elementwise_gpu);
HALYARD_CPU_SCHEDULE(relu, schedule_elementwise_cpu);
HALYARD_GPU_SCHEDULE(relu, schedule_elementwise_gpu);
HALYARD_CPU_SCHEDULE(silu, schedule_elementwise_cpu);
HALYARD_GPU_SCHEDULE(silu, schedule_elementwise_gpu);
HALYARD_CPU_SCHEDULE(gelu, schedule_activation_cpu);
HALYARD_GPU_SCHEDULE(gelu, schedule_elementwise_gpu);
HALYARD_CPU_SCHEDULE(silu_mul, schedule_activation_cpu);
HALYARD_GPU_SCHEDULE(silu_mul, schedule_elementwise_gpu);
HALYARD_CPU_SCHEDULE(add, schedule_elementwise_cpu);
HALYARD_GPU_SCHEDULE(add, schedule_elementwise_gpu);
HALYARD_CPU_SCHEDULE(mul, schedule_elementwise_cpu);
HALYARD_GPU_SCHEDULE(mul, schedule_elementwise_gpu);
HALYARD_CPU_SCHEDULE(embedding, schedule_embedding_cpu);
HALYARD_GPU_SCHEDULE(embedding, schedule_elementwise_gpu);
HALYARD_CPU_SCHEDULE(embedding_quantized, schedule_decoding_cpu);
HALYARD_GPU_SCHEDULE(embedding_quantized, schedule_elementwise_gpu);
HALYARD_CPU_SCHEDULE(copy, schedule_elementwise_cpu);
HALYARD_GPU_SCHEDULE(copy, schedule_elementwise_gpu);
HALYARD_CPU_SCHEDULE(repeat, schedule_repeat_cpu);
HALYARD_GPU_SCHEDULE(repeat, schedule_repeat_gpu);
HALYARD_CPU_SCHEDULE(concat, schedule_concat_cpu);
HALYARD_GPU_SCHEDULE(concat, schedule_concat_gpu);

}  // namespace
}  // namespace halyard
