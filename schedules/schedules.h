// The schedules of each built-in operator.
#pragma once

#include "dsl/schedule.h"

namespace halyard {

void schedule_rope_cpu(Schedule& s);
void schedule_rope_gpu(Schedule& s);
void schedule_rope_qk_cpu(Schedule& s);
void schedule_rope_qk_gpu(Schedule& s);
void schedule_rope_2d_cpu(Schedule& s);
void schedule_rope_2d_gpu(Schedule& s);
void schedule_rope_table_cpu(Schedule& s);
void schedule_cache_write_cpu(Schedule& s);
void schedule_cache_write_gpu(Schedule& s);
void schedule_modulate_fused_cpu(Schedule& s);
void schedule_modulate_fused_gpu(Schedule& s);
void schedule_gate_add_cpu(Schedule& s);
void schedule_gate_add_gpu(Schedule& s);
void schedule_rmsnorm_cpu(Schedule& s);
void schedule_rmsnorm_gpu(Schedule& s);
void schedule_add_rmsnorm_cpu(Schedule& s);
void schedule_add_rmsnorm_gpu(Schedule& s);
void schedule_rmsnorm_bwd_cpu(Schedule& s);
void schedule_rmsnorm_bwd_gpu(Schedule& s);
void schedule_layernorm_cpu(Schedule& s);
void schedule_layernorm_gpu(Schedule& s);
void schedule_layernorm_modulate_cpu(Schedule& s);
void schedule_layernorm_modulate_gpu(Schedule& s);
// For relu, silu, gelu, silu_mul, add, mul, embedding and copy.
void schedule_elementwise_cpu(Schedule& s);
void schedule_activation_cpu(Schedule& s);  // in its place, for gelu and silu_mul
void schedule_elementwise_gpu(Schedule& s);
void schedule_formula_cpu(Schedule& s);
void schedule_batchnorm_cpu(Schedule& s);
void schedule_batchnorm_gpu(Schedule& s);
void schedule_repeat_cpu(Schedule& s);
void schedule_repeat_gpu(Schedule& s);
void schedule_concat_cpu(Schedule& s);
void schedule_concat_gpu(Schedule& s);
void schedule_softmax_cpu(Schedule& s);
void schedule_softmax_gpu(Schedule& s);
void schedule_log_softmax_cpu(Schedule& s);
void schedule_log_softmax_gpu(Schedule& s);
void schedule_argmax_cpu(Schedule& s);
void schedule_argmax_gpu(Schedule& s);
void schedule_mean_cpu(Schedule& s);
void schedule_mean_gpu(Schedule& s);
void schedule_linear_cpu(Schedule& s);
void schedule_linear_gpu(Schedule& s);
void schedule_matmul_cpu(Schedule& s);
void schedule_matmul_gpu(Schedule& s);
void schedule_conv2d_cpu(Schedule& s);
void schedule_conv2d_gpu(Schedule& s);
// For maxpool2d and avgpool2d.
void schedule_pool_cpu(Schedule& s);
void schedule_pool_gpu(Schedule& s);
void schedule_attention_cpu(Schedule& s);
void schedule_attention_stacked_cpu(Schedule& s);
void schedule_attention_gpu(Schedule& s);  // for both

}  // namespace halyard
