# Halyard's operators: what each takes, the workloads that it is timed and tuned on, and what those
# cost at the least. `halyard check` holds this file against the code; docs/manifest.md has the schema.
version: 1
project: halyard

ops:
  rmsnorm:
    family: norm
    signature:
      inputs:
        - {name: x, dtype: "{float32, float16, bfloat16}", shape: "[...]"}
        - {name: weight, dtype: "{float32, float16, bfloat16}", shape: "[x.shape[dim]]"}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[...]"}
      params:
        - {name: eps, type: float, default: 1.0e-6}
        - {name: dim, type: int, default: -1}
        - {name: weight_offset, type: float, default: 0}
      shape_rules:
        - "y.shape == x.shape"
    workloads: &llama_rows
      - {label: llama-3.1-8b-prefill, dtypes: [float32, float16, bfloat16], x_shape: [2048, 4096]}
      - {label: llama-3.1-70b-prefill, dtypes: [float32, float16, bfloat16], x_shape: [2048, 8192]}
      - {label: llama-3.1-405b-prefill, dtypes: [float32, float16, bfloat16], x_shape: [2048, 16384]}
      - {label: llama-3.1-8b-decode, dtypes: [float32, float16, bfloat16], x_shape: [1, 4096]}
      - {label: llama-3.1-70b-decode, dtypes: [float32, float16, bfloat16], x_shape: [1, 8192]}
      - {label: llama-3.1-405b-decode, dtypes: [float32, float16, bfloat16], x_shape: [1, 16384]}
    roofline:
      flops: "4 * product(x.shape)"
      bytes: "elem_bytes * (2 * product(x.shape) + x.shape[dim])"
    source: {op: ops/norm.cpp, kernel: schedules/norm.cpp, test: tests/support/fused_reference.cpp}

  add_rmsnorm:
    family: norm
    signature:
      inputs:
        - {name: x, dtype: "{float32, float16, bfloat16}", shape: "[..., N]"}
        - {name: residual, dtype: "{float32, float16, bfloat16}", shape: "[..., N]"}
        - {name: weight, dtype: "{float32, float16, bfloat16}", shape: "[N]"}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[..., N]"}
        - {name: sum, dtype: "{float32, float16, bfloat16}", shape: "[..., N]"}
      params:
        - {name: eps, type: float, default: 1.0e-6}
        - {name: weight_offset, type: float, default: 0}
      shape_rules:
        - "x.shape == residual.shape == y.shape == sum.shape"
    workloads: *llama_rows
    roofline:
      flops: "5 * product(x.shape)"
      bytes: "elem_bytes * (4 * product(x.shape) + N)"
    source: {op: ops/norm.cpp, kernel: schedules/norm.cpp, test: tests/support/fused_reference.cpp}

  layernorm:
    family: norm
    signature:
      inputs:
        - {name: x, dtype: "{float32, float16, bfloat16}", shape: "[..., N]"}
        - {name: weight, dtype: "{float32, float16, bfloat16}", shape: "[N]", optional: true}
        - {name: bias, dtype: "{float32, float16, bfloat16}", shape: "[N]", optional: true}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[..., N]"}
      params:
        - {name: eps, type: float, default: 1.0e-5}
      shape_rules:
        - "y.shape == x.shape"
    workloads:
      # Llama has no layernorm: its widest rows are here to compare with rmsnorm's.
      - {label: gpt-j-6b-prefill, dtypes: [float32, float16, bfloat16], x_shape: [2048, 4096], weight_shape: [4096], bias_shape: [4096]}
      - {label: falcon-40b-prefill, dtypes: [float32, float16, bfloat16], x_shape: [2048, 8192], weight_shape: [8192], bias_shape: [8192]}
      - {label: llama-3.1-405b-prefill, dtypes: [float32, float16, bfloat16], x_shape: [2048, 16384], weight_shape: [16384], bias_shape: [16384]}
      - {label: gpt-j-6b-decode, dtypes: [float32, float16, bfloat16], x_shape: [1, 4096], weight_shape: [4096], bias_shape: [4096]}
      - {label: falcon-40b-decode, dtypes: [float32, float16, bfloat16], x_shape: [1, 8192], weight_shape: [8192], bias_shape: [8192]}
      - {label: llama-3.1-405b-decode, dtypes: [float32, float16, bfloat16], x_shape: [1, 16384], weight_shape: [16384], bias_shape: [16384]}
    roofline:
      flops: "8 * product(x.shape)"
      bytes: "elem_bytes * (2 * product(x.shape) + N * ((weight is not None) + (bias is not None)))"
    source: {op: ops/norm.cpp, kernel: schedules/norm.cpp, test: tests/support/fused_reference.cpp}

  rmsnorm_bwd:
    family: norm
    signature:
      inputs:
        - {name: dy, dtype: "{float32, float16, bfloat16}", shape: "[..., N]"}
        - {name: x, dtype: "{float32, float16, bfloat16}", shape: "[..., N]"}
        - {name: weight, dtype: "{float32, float16, bfloat16}", shape: "[N]"}
      outputs:
        - {name: dx, dtype: "{float32, float16, bfloat16}", shape: "[..., N]"}
        - {name: dweight, dtype: "{float32, float16, bfloat16}", shape: "[N]"}
      params:
        - {name: eps, type: float, default: 1.0e-6}
      shape_rules:
        - "dy.shape == x.shape == dx.shape"
    workloads: *llama_rows
    roofline:
      flops: "12 * product(x.shape)"
      bytes: "elem_bytes * (3 * product(x.shape) + 2 * N)"
    source: {op: ops/norm.cpp, kernel: schedules/norm.cpp, test: tests/support/fused_reference.cpp}

  batchnorm:
    family: norm
    signature:
      inputs:
        - {name: x, dtype: "{float32, float16, bfloat16}", shape: "[...]"}
        - {name: weight, dtype: "{float32, float16, bfloat16}", shape: "[x.shape[dim]]"}
        - {name: bias, dtype: "{float32, float16, bfloat16}", shape: "[x.shape[dim]]"}
        - {name: mean, dtype: "{float32, float16, bfloat16}", shape: "[x.shape[dim]]"}
        - {name: var, dtype: "{float32, float16, bfloat16}", shape: "[x.shape[dim]]"}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[...]"}
      params:
        - {name: eps, type: float, default: 1.0e-5}
        - {name: dim, type: int, default: 1}
      shape_rules:
        - "y.shape == x.shape"
    workloads:
      - {label: resnet-50-conv1, dtypes: [float32, bfloat16], x_shape: [1, 64, 112, 112]}
    roofline:
      flops: "3 * product(x.shape)"
      bytes: "elem_bytes * (2 * product(x.shape) + 4 * x.shape[dim])"
    source: {op: ops/norm.cpp, kernel: schedules/norm.cpp, test: tests/support/plain_problems.cpp}

  rope:
    family: position
    signature:
      inputs:
        - {name: x, dtype: "{float32, float16, bfloat16, float64}", shape: "[..., S, width] if head_dim else [..., S, H, D]"}
        - {name: cos, dtype: "{float32, float16, bfloat16, float64}", shape: "[P, pairs]"}
        - {name: sin, dtype: "{float32, float16, bfloat16, float64}", shape: "[P, pairs]"}
        - {name: positions, dtype: "{int32, int64}", shape: "[..., S]", optional: true}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16, float64}", shape: "x.shape"}
      params:
        - {name: interleaved, type: bool, default: false}
        - {name: inverse, type: bool, default: false}
        - {name: head_dim, type: int, default: 0}
      shape_rules:
        - "2 * pairs <= (head_dim or x.shape[-1])"
    workloads:
      - {label: llama-3.1-8b-prefill, dtypes: [float32, float16, bfloat16], x_shape: [2048, 32, 128], cos_shape: [2048, 64], positions_shape: [2048]}
      - {label: llama-3.1-8b-decode, dtypes: [float32, float16, bfloat16], x_shape: [1, 32, 128], cos_shape: [2048, 64], positions_shape: [1]}
    roofline:
      flops: "6 * pairs * product(x.shape) // (head_dim or x.shape[-1])"
      bytes: "elem_bytes * (2 * product(x.shape) + 2 * S * pairs)"
    source: {op: ops/rope.cpp, kernel: schedules/rope.cpp, test: tests/support/fused_reference.cpp}

  rope_qk:
    family: position
    signature:
      inputs:
        - {name: q, dtype: "{float32, float16, bfloat16, float64}", shape: "[..., S, q_width] if head_dim else [..., S, Hq, D]"}
        - {name: k, dtype: "{float32, float16, bfloat16, float64}", shape: "[..., S, k_width] if head_dim else [..., S, Hk, D]"}
        - {name: cos, dtype: "{float32, float16, bfloat16, float64}", shape: "[P, pairs]"}
        - {name: sin, dtype: "{float32, float16, bfloat16, float64}", shape: "[P, pairs]"}
        - {name: positions, dtype: "{int32, int64}", shape: "[..., S]", optional: true}
      outputs:
        - {name: q, dtype: "{float32, float16, bfloat16, float64}", shape: "q.shape"}
        - {name: k, dtype: "{float32, float16, bfloat16, float64}", shape: "k.shape"}
      params:
        - {name: interleaved, type: bool, default: false}
        - {name: inverse, type: bool, default: false}
        - {name: head_dim, type: int, default: 0}
      shape_rules:
        - "2 * pairs <= (head_dim or q.shape[-1])"
    workloads:
      - {label: llama-3.1-8b-prefill, dtypes: [float32, float16, bfloat16], q_shape: [2048, 32, 128], k_shape: [2048, 8, 128], cos_shape: [2048, 64], positions_shape: [2048]}
      - {label: llama-3.1-8b-decode, dtypes: [float32, float16, bfloat16], q_shape: [1, 32, 128], k_shape: [1, 8, 128], cos_shape: [2048, 64], positions_shape: [1]}
    roofline:
      flops: "6 * pairs * (product(q.shape) + product(k.shape)) // (head_dim or q.shape[-1])"
      bytes: "elem_bytes * (2 * (product(q.shape) + product(k.shape)) + 2 * S * pairs)"
    source: {op: ops/rope.cpp, kernel: schedules/rope.cpp, test: tests/support/fused_reference.cpp}

  rope_2d:
    family: position
    signature:
      inputs:
        - {name: x, dtype: "{float32, float16, bfloat16, float64}", shape: "[B, N, H, D]"}
        - {name: positions, dtype: "{int32, int64}", shape: "[B, N, 2]"}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16, float64}", shape: "[B, N, H, D]"}
      params:
        - {name: base, type: float, default: 100}
        - {name: fwd, type: float, default: 1}
      shape_rules:
        - "D % 4 == 0"
    workloads:
      - {label: dust3r-vit-l-512, dtypes: [float32, float16, bfloat16], x_shape: [2, 1024, 16, 64]}
    roofline:
      flops: "3 * product(x.shape)"
      bytes: "elem_bytes * 2 * product(x.shape) + 8 * B * N * 2"
    source: {op: ops/rope.cpp, kernel: schedules/rope.cpp, test: tests/support/fused_reference.cpp}

  rope_table:
    family: position
    signature:
      inputs: []
      outputs:
        - {name: cos, dtype: float32, shape: "[max_position, rotary_dim // 2]"}
        - {name: sin, dtype: float32, shape: "[max_position, rotary_dim // 2]"}
      params:
        - {name: rotary_dim, type: int}
        - {name: max_position, type: int}
        - {name: rope_theta, type: float, default: 10000}
        - {name: rope_type, type: str, default: default}
        - {name: factor, type: float, default: null}
        - {name: low_freq_factor, type: float, default: null}
        - {name: high_freq_factor, type: float, default: null}
        - {name: original_max_position_embeddings, type: int, default: 0}
        - {name: beta_fast, type: float, default: 32}
        - {name: beta_slow, type: float, default: 1}
        - {name: attention_factor, type: float, default: null}
      shape_rules:
        - "rotary_dim % 2 == 0"
    workloads:
      - {label: llama-3-8b, dtypes: [float32], rotary_dim: 128, max_position: 8192, rope_theta: 500000}
    roofline:
      flops: "3 * product(cos.shape)"
      bytes: "8 * product(cos.shape)"
    source: {op: ops/rope_table.cpp, kernel: schedules/rope_table.cpp, test: tests/support/fused_reference.cpp}

  modulate_fused:
    family: modulation
    signature:
      inputs:
        - {name: x, dtype: "{float32, float16, bfloat16}", shape: "[..., D]"}
        - {name: scale, dtype: "{float32, float16, bfloat16}", shape: "[...]"}
        - {name: shift, dtype: "{float32, float16, bfloat16}", shape: "[...]"}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[..., D]"}
      shape_rules:
        - "y.shape == x.shape"
    workloads: &modulations
      - {label: dit-xl-2-512, dtypes: [float32, float16, bfloat16], x_shape: [1024, 1152], scale_shape: [1152], shift_shape: [1152]}
      - {label: flux.1-1024, dtypes: [float32, float16, bfloat16], x_shape: [4096, 3072], scale_shape: [3072], shift_shape: [3072]}
    roofline:
      flops: "3 * product(x.shape)"
      bytes: "elem_bytes * (2 * product(x.shape) + product(scale.shape) + product(shift.shape))"
    source: {op: ops/modulate.cpp, kernel: schedules/modulate.cpp, test: tests/support/fused_reference.cpp}

  gate_add:
    family: modulation
    signature:
      inputs:
        - {name: x, dtype: "{float32, float16, bfloat16}", shape: "[..., D]"}
        - {name: gate, dtype: "{float32, float16, bfloat16}", shape: "[...]"}
        - {name: branch, dtype: "{float32, float16, bfloat16}", shape: "[..., D]"}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[..., D]"}
      shape_rules:
        - "x.shape == branch.shape == y.shape"
    workloads:
      - {label: dit-xl-2-512, dtypes: [float32, float16, bfloat16], x_shape: [1024, 1152], gate_shape: [1152]}
      - {label: flux.1-1024, dtypes: [float32, float16, bfloat16], x_shape: [4096, 3072], gate_shape: [3072]}
    roofline:
      flops: "2 * product(x.shape)"
      bytes: "elem_bytes * (3 * product(x.shape) + product(gate.shape))"
    source: {op: ops/modulate.cpp, kernel: schedules/modulate.cpp, test: tests/support/fused_reference.cpp}

  layernorm_modulate:
    family: modulation
    signature:
      inputs:
        - {name: x, dtype: "{float32, float16, bfloat16}", shape: "[..., N]"}
        - {name: scale, dtype: "{float32, float16, bfloat16}", shape: "[...]"}
        - {name: shift, dtype: "{float32, float16, bfloat16}", shape: "[...]"}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[..., N]"}
      params:
        - {name: eps, type: float, default: 1.0e-6}
      shape_rules:
        - "y.shape == x.shape"
    workloads: *modulations
    roofline:
      flops: "9 * product(x.shape)"
      bytes: "elem_bytes * (2 * product(x.shape) + product(scale.shape) + product(shift.shape))"
    source: {op: ops/norm.cpp, kernel: schedules/norm.cpp, test: tests/support/fused_reference.cpp}

  attention:
    family: attention
    signature:
      inputs:
        - {name: q, dtype: "{float32, float16, bfloat16}", shape: "[B, Sq, H, D]"}
        - {name: k, dtype: "{float32, float16, bfloat16}", shape: "[B, Sk, Hk, D]"}
        - {name: v, dtype: "{float32, float16, bfloat16}", shape: "[B, Sk, Hk, Dv]"}
        - {name: bias, dtype: "{float32, float16, bfloat16}", shape: "[...]", optional: true}
        - {name: kv_len, dtype: "{int32, int64}", shape: "[B]", optional: true}
        - {name: mask, dtype: "{float32, float16, bfloat16}", shape: "[...]", optional: true}
        - {name: read_hidden, dtype: "{int32, int64}", shape: "[B]", optional: true}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[B, Sq, H, Dv]"}
      params:
        - {name: scale, type: float, default: null}
        - {name: causal, type: str, default: none}
        - {name: window, type: int, default: 0}
        - {name: softcap, type: float, default: 0}
        - {name: mask_value, type: float, default: null}
        - {name: mask_mode, type: str, default: replace}
        - {name: softmax, type: str, default: safe}
      shape_rules:
        - "H % Hk == 0"
        - "window == 0 or causal != 'none'"
    workloads:
      - {label: llama-3.1-8b-prefill-512, dtypes: [float32, bfloat16], q_shape: [1, 512, 32, 128], k_shape: [1, 512, 8, 128], v_shape: [1, 512, 8, 128], causal: top_left}
      - {label: llama-3.1-8b-prefill-2k, dtypes: [float32, bfloat16], q_shape: [1, 2048, 32, 128], k_shape: [1, 2048, 8, 128], v_shape: [1, 2048, 8, 128], causal: top_left}
      - {label: vit-l-512, dtypes: [float32, bfloat16], q_shape: [1, 1024, 16, 64], k_shape: [1, 1024, 16, 64], v_shape: [1, 1024, 16, 64]}
      - {label: llama-3.1-8b-decode-4k, dtypes: [float32, bfloat16], q_shape: [1, 1, 32, 128], k_shape: [1, 4096, 8, 128], v_shape: [1, 4096, 8, 128]}
      - {label: llama-3.1-8b-decode-32k, dtypes: [float32, bfloat16], q_shape: [1, 1, 32, 128], k_shape: [1, 32768, 8, 128], v_shape: [1, 32768, 8, 128]}
    roofline:
      func: attention_cost
    source: {op: ops/attention.cpp, kernel: schedules/attention.cpp, test: tests/support/product_problems.cpp}

  attention_paged:
    family: attention
    signature:
      inputs:
        - {name: q, dtype: "{float32, float16, bfloat16}", shape: "[T, H, D]"}
        - {name: k_cache, dtype: "{float32, float16, bfloat16}", shape: "[P, page, Hk, D]"}
        - {name: v_cache, dtype: "{float32, float16, bfloat16}", shape: "[P, page, Hk, Dv]"}
        - {name: pages, dtype: "{int32, int64}", shape: "[B, M]"}
        - {name: kv_len, dtype: "{int32, int64}", shape: "[B]"}
        - {name: q_start, dtype: "{int32, int64}", shape: "[B + 1]"}
        - {name: sinks, dtype: "{float32, float16, bfloat16}", shape: "[H]", optional: true}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[T, H, Dv]"}
      params:
        - {name: scale, type: float, default: null}
        - {name: causal, type: bool, default: true}
        - {name: window, type: int, default: 0}
        - {name: softcap, type: float, default: 0}
      shape_rules:
        - "H % Hk == 0"
        - "window == 0 or causal"
    workloads:
      - {label: llama-3.1-8b-prefill-512, dtypes: [float32, bfloat16], q_shape: [512, 32, 128], k_cache_shape: [32, 16, 8, 128], v_cache_shape: [32, 16, 8, 128], pages_shape: [1, 32]}
      - {label: llama-3.1-8b-decode-4k, dtypes: [float32, bfloat16], q_shape: [1, 32, 128], k_cache_shape: [256, 16, 8, 128], v_cache_shape: [256, 16, 8, 128], pages_shape: [1, 256]}
      - {label: llama-3.1-8b-decode-32k, dtypes: [float32, bfloat16], q_shape: [1, 32, 128], k_cache_shape: [2048, 16, 8, 128], v_cache_shape: [2048, 16, 8, 128], pages_shape: [1, 2048]}
      - {label: llama-3.1-8b-decode-8x2k, dtypes: [float32, bfloat16], q_shape: [8, 32, 128], k_cache_shape: [1024, 16, 8, 128], v_cache_shape: [1024, 16, 8, 128], pages_shape: [8, 128]}
    roofline:
      # For sequences that fill their pages and share the queries evenly.
      flops: "2 * T * H * (D + Dv) * (M * page - ((T / B - 1) / 2 if causal else 0))"
      bytes: "elem_bytes * (D + Dv) * (T * H + B * M * page * Hk)"
    source: {op: ops/attention_paged.cpp, kernel: schedules/attention.cpp, test: tests/support/serving_problems.cpp}

  attention_stacked:
    family: attention
    signature:
      inputs:
        - {name: qkv, dtype: "{float32, float16, bfloat16}", shape: "[B, S, width] if layout == 'BS3NH' else [S, B, N, width]"}
        - {name: bias, dtype: "{float32, float16, bfloat16}", shape: "[...]", optional: true}
        - {name: mask, dtype: "{float32, float16, bfloat16}", shape: "[...]", optional: true}
        - {name: read_hidden, dtype: "{int32, int64}", shape: "[B]", optional: true}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[B, S, num_heads, Hv] if layout == 'BS3NH' else [S, B, N, Hv]"}
      params:
        - {name: layout, type: str, default: BS3NH}
        - {name: head_dim, type: int}
        - {name: num_heads, type: int, default: 0}
        - {name: scale, type: float, default: null}
        - {name: causal, type: str, default: none}
        - {name: window, type: int, default: 0}
        - {name: softcap, type: float, default: 0}
        - {name: mask_value, type: float, default: null}
        - {name: mask_mode, type: str, default: replace}
        - {name: softmax, type: str, default: safe}
      shape_rules:
        - "width == (num_heads if layout == 'BS3NH' else 1) * (2 * head_dim + Hv)"
    workloads:
      - {label: vit-b-224, dtypes: [float32, bfloat16], qkv_shape: [1, 197, 2304], head_dim: 64, num_heads: 12}
    roofline:
      func: attention_stacked_cost
    source: {op: ops/attention.cpp, kernel: schedules/attention.cpp, test: tests/support/product_problems.cpp}

  cache_write:
    family: attention
    signature:
      inputs:
        - {name: cache, dtype: "{float32, float16, bfloat16}", shape: "[C, H, D]"}
        - {name: x, dtype: "{float32, float16, bfloat16}", shape: "[S, H, D]"}
        - {name: slots, dtype: "{int32, int64}", shape: "[S]"}
      outputs:
        - {name: cache, dtype: "{float32, float16, bfloat16}", shape: "[C, H, D]"}
    workloads:
      - {label: llama-3.1-8b-prefill, dtypes: [bfloat16], cache_shape: [8192, 8, 128], x_shape: [2048, 8, 128]}
      - {label: llama-3.1-8b-decode, dtypes: [bfloat16], cache_shape: [8192, 8, 128], x_shape: [1, 8, 128]}
    roofline:
      flops: "0"
      bytes: "elem_bytes * 2 * product(x.shape) + 8 * S"
    source: {op: ops/cache.cpp, kernel: schedules/cache.cpp, test: tests/support/fused_reference.cpp}

  linear:
    family: product
    signature:
      inputs:
        - {name: x, dtype: "{float32, float16, bfloat16}", shape: "[..., K]"}
        - {name: weight, dtype: "{float32, float16, bfloat16}", shape: "[N, K]"}
        - {name: bias, dtype: "{float32, float16, bfloat16}", shape: "[N]", optional: true}
        - {name: residual, dtype: "{float32, float16, bfloat16}", shape: "[..., N]", optional: true}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[..., N]"}
      params:
        - {name: activation, type: str, default: none}
      shape_rules:
        - "y.shape[:-1] == x.shape[:-1]"
    workloads:
      - {label: llama-3.1-8b-q-1, dtypes: [float32, bfloat16], x_shape: [1, 4096], weight_shape: [4096, 4096], packed: true}
      - {label: llama-3.1-8b-up-1, dtypes: [float32, bfloat16], x_shape: [1, 4096], weight_shape: [14336, 4096], packed: true}
      - {label: llama-3.1-8b-q-16, dtypes: [float32, bfloat16], x_shape: [16, 4096], weight_shape: [4096, 4096], packed: true}
      - {label: llama-3.1-8b-up-16, dtypes: [float32, bfloat16], x_shape: [16, 4096], weight_shape: [14336, 4096], packed: true}
      - {label: llama-3.1-8b-q-512, dtypes: [float32, bfloat16], x_shape: [512, 4096], weight_shape: [4096, 4096], packed: true}
      - {label: llama-3.1-8b-up-512, dtypes: [float32, bfloat16], x_shape: [512, 4096], weight_shape: [14336, 4096], packed: true}
    roofline:
      flops: "2 * product(y.shape) * K"
      bytes: "elem_bytes * (product(x.shape) + N * K + product(y.shape) + (0 if bias is None else N))"
    source: {op: ops/product.cpp, kernel: schedules/product.cpp, test: tests/support/product_problems.cpp}

  linear_quantized:
    family: product
    signature:
      inputs:
        - {name: x, dtype: "{float32, float16, bfloat16}", shape: "[..., K]"}
        - {name: weight, dtype: uint8, shape: "[N, row_bytes]"}
        - {name: bias, dtype: "{float32, float16, bfloat16}", shape: "[N]", optional: true}
        - {name: residual, dtype: "{float32, float16, bfloat16}", shape: "[..., N]", optional: true}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[..., N]"}
      params:
        - {name: format, type: str}
        - {name: arithmetic, type: str, default: float}
        - {name: activation, type: str, default: none}
      shape_rules:
        - "K % 32 == 0"
    workloads:
      - {label: llama-3.1-8b-up-q4_0-1, dtypes: [float32], x_shape: [1, 4096], weight_shape: [14336, 2304], format: q4_0, arithmetic: int8, packed: true}
      - {label: llama-3.1-8b-up-q4_0-8, dtypes: [float32], x_shape: [8, 4096], weight_shape: [14336, 2304], format: q4_0, arithmetic: int8, packed: true}
      - {label: llama-3.1-8b-up-q4_0-512, dtypes: [float32], x_shape: [512, 4096], weight_shape: [14336, 2304], format: q4_0, arithmetic: int8, packed: true}
      - {label: llama-3.1-8b-up-q4_k-1, dtypes: [float32], x_shape: [1, 4096], weight_shape: [14336, 2304], format: q4_k, arithmetic: int8, packed: true}
      - {label: llama-3.1-8b-up-q4_k-8, dtypes: [float32], x_shape: [8, 4096], weight_shape: [14336, 2304], format: q4_k, arithmetic: int8, packed: true}
      - {label: llama-3.1-8b-up-q4_k-512, dtypes: [float32], x_shape: [512, 4096], weight_shape: [14336, 2304], format: q4_k, arithmetic: int8, packed: true}
      - {label: llama-3.1-8b-up-q6_k-1, dtypes: [float32], x_shape: [1, 4096], weight_shape: [14336, 3360], format: q6_k, arithmetic: int8, packed: true}
      - {label: llama-3.1-8b-up-q6_k-8, dtypes: [float32], x_shape: [8, 4096], weight_shape: [14336, 3360], format: q6_k, arithmetic: int8, packed: true}
      - {label: llama-3.1-8b-up-q6_k-512, dtypes: [float32], x_shape: [512, 4096], weight_shape: [14336, 3360], format: q6_k, arithmetic: int8, packed: true}
      - {label: llama-3.1-8b-up-q8_0-1, dtypes: [float32], x_shape: [1, 4096], weight_shape: [14336, 4352], format: q8_0, arithmetic: int8, packed: true}
      - {label: llama-3.1-8b-up-q8_0-8, dtypes: [float32], x_shape: [8, 4096], weight_shape: [14336, 4352], format: q8_0, arithmetic: int8, packed: true}
      - {label: llama-3.1-8b-up-q8_0-512, dtypes: [float32], x_shape: [512, 4096], weight_shape: [14336, 4352], format: q8_0, arithmetic: int8, packed: true}
      - {label: llama-3.1-8b-head-q4_k-1, dtypes: [float32], x_shape: [1, 4096], weight_shape: [128256, 2304], format: q4_k, arithmetic: int8, packed: true}
      - {label: llama-3.1-8b-head-q4_k-1-float, dtypes: [float32], x_shape: [1, 4096], weight_shape: [128256, 2304], format: q4_k, arithmetic: float, packed: true}
      - {label: llama-3.1-8b-up-q4_k-512-float, dtypes: [float32], x_shape: [512, 4096], weight_shape: [14336, 2304], format: q4_k, arithmetic: float, packed: true}
    roofline:
      flops: "2 * product(y.shape) * K"
      bytes: "elem_bytes * (product(x.shape) + product(y.shape)) + N * row_bytes"
    source: {op: ops/product.cpp, kernel: schedules/matmul_quantized.cpp, test: tests/support/quantized_problems.cpp}

  linear_experts:
    family: product
    signature:
      inputs:
        - {name: x, dtype: "{float32, float16, bfloat16}", shape: "[T, Sx, K]"}
        - {name: weight, dtype: "{float32, float16, bfloat16}", shape: "[E, N, K]"}
        - {name: ids, dtype: "{int32, int64}", shape: "[T, S]"}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[T, S, N]"}
      shape_rules:
        - "Sx in (1, S)"
    workloads:
      - {label: qwen3-30b-a3b-up-1, dtypes: [bfloat16], x_shape: [1, 1, 2048], weight_shape: [128, 768, 2048], ids_shape: [1, 8]}
      - {label: qwen3-30b-a3b-up-512, dtypes: [bfloat16], x_shape: [512, 1, 2048], weight_shape: [128, 768, 2048], ids_shape: [512, 8]}
    roofline:
      flops: "2 * product(y.shape) * K"
      bytes: "elem_bytes * (product(x.shape) + product(y.shape)) + min(E, T * S) * N * K * elem_bytes"
    source: {op: ops/experts.cpp, kernel: schedules/experts.cpp, test: tests/support/quantized_problems.cpp}

  linear_experts_quantized:
    family: product
    signature:
      inputs:
        - {name: x, dtype: "{float32, float16, bfloat16}", shape: "[T, Sx, K]"}
        - {name: weight, dtype: uint8, shape: "[E, N, row_bytes]"}
        - {name: ids, dtype: "{int32, int64}", shape: "[T, S]"}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[T, S, N]"}
      params:
        - {name: format, type: str}
        - {name: arithmetic, type: str, default: float}
      shape_rules:
        - "Sx in (1, S)"
    workloads:
      - {label: qwen3-30b-a3b-up-1, dtypes: [float32], x_shape: [1, 1, 2048], weight_shape: [128, 768, 1152], ids_shape: [1, 8], format: q4_k, arithmetic: int8, packed: true}
      - {label: qwen3-30b-a3b-up-512, dtypes: [float32], x_shape: [512, 1, 2048], weight_shape: [128, 768, 1152], ids_shape: [512, 8], format: q4_k, arithmetic: int8, packed: true}
    roofline:
      flops: "2 * product(y.shape) * K"
      bytes: "elem_bytes * (product(x.shape) + product(y.shape)) + min(E, T * S) * N * row_bytes"
    source: {op: ops/experts.cpp, kernel: schedules/experts.cpp, test: tests/support/quantized_problems.cpp}

  matmul:
    family: product
    signature:
      inputs:
        - {name: a, dtype: "{float32, float16, bfloat16}", shape: "[..., M, K]"}
        - {name: b, dtype: "{float32, float16, bfloat16}", shape: "[..., K, N]"}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[..., M, N]"}
      shape_rules:
        - "y.ndim == max(a.ndim, b.ndim)"
    workloads:
      - {label: vit-b-224-scores, dtypes: [float32, bfloat16], a_shape: [12, 197, 64], b_shape: [12, 64, 197]}
    roofline:
      flops: "2 * product(y.shape) * K"
      bytes: "elem_bytes * (product(a.shape) + product(b.shape) + product(y.shape))"
    source: {op: ops/product.cpp, kernel: schedules/product.cpp, test: tests/support/product_problems.cpp}

  conv2d:
    family: convolution
    signature:
      inputs:
        - {name: x, dtype: "{float32, float16, bfloat16}", shape: "[N, C, H, W] if layout == 'NCHW' else [N, H, W, C]"}
        - {name: weight, dtype: "{float32, float16, bfloat16}", shape: "[O, C // groups, KH, KW] if layout == 'NCHW' else [O, KH, KW, C // groups]"}
        - {name: bias, dtype: "{float32, float16, bfloat16}", shape: "[O]", optional: true}
        - {name: residual, dtype: "{float32, float16, bfloat16}", shape: "[N, O, OH, OW] if layout == 'NCHW' else [N, OH, OW, O]", optional: true}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[N, O, OH, OW] if layout == 'NCHW' else [N, OH, OW, O]"}
      params:
        - {name: layout, type: str, default: NCHW}
        - {name: stride, type: "list[int]", default: [1, 1]}
        - {name: padding, type: "list[int]", default: [0, 0, 0, 0]}
        - {name: dilation, type: "list[int]", default: [1, 1]}
        - {name: groups, type: int, default: 1}
        - {name: activation, type: str, default: none}
        - {name: winograd, type: int, default: 2}
      shape_rules:
        - "C % groups == O % groups == 0"
        - "OH == (H + padding[0] + padding[2] - dilation[0] * (KH - 1) - 1) // stride[0] + 1"
        - "OW == (W + padding[1] + padding[3] - dilation[1] * (KW - 1) - 1) // stride[1] + 1"
    workloads:
      # ResNet-50 v1.5 at batch 1, by stage, and one depthwise layer.
      - {<<: &nhwc {dtypes: [float32, bfloat16], layout: NHWC, activation: relu, packed: true},
         label: resnet-50-conv1-nhwc, x_shape: [1, 224, 224, 3], weight_shape: [64, 7, 7, 3], bias_shape: [64], stride: 2, padding: 3}
      - {<<: *nhwc, label: resnet-50-2-in-nhwc, x_shape: [1, 56, 56, 64], weight_shape: [64, 1, 1, 64], bias_shape: [64]}
      - {<<: *nhwc, label: resnet-50-2-expand-nhwc, x_shape: [1, 56, 56, 64], weight_shape: [256, 1, 1, 64], bias_shape: [256]}
      - {<<: *nhwc, label: resnet-50-2-reduce-nhwc, x_shape: [1, 56, 56, 256], weight_shape: [64, 1, 1, 256], bias_shape: [64]}
      - {<<: *nhwc, label: resnet-50-3-in-nhwc, x_shape: [1, 56, 56, 256], weight_shape: [128, 1, 1, 256], bias_shape: [128]}
      - {<<: *nhwc, label: resnet-50-2-3x3-nhwc, x_shape: [1, 56, 56, 64], weight_shape: [64, 3, 3, 64], bias_shape: [64], padding: 1}
      - {<<: *nhwc, label: resnet-50-3-down-nhwc, x_shape: [1, 56, 56, 128], weight_shape: [128, 3, 3, 128], bias_shape: [128], stride: 2, padding: 1}
      - {<<: *nhwc, label: resnet-50-3-shortcut-nhwc, x_shape: [1, 56, 56, 256], weight_shape: [512, 1, 1, 256], bias_shape: [512], stride: 2}
      - {<<: *nhwc, label: resnet-50-3-expand-nhwc, x_shape: [1, 28, 28, 128], weight_shape: [512, 1, 1, 128], bias_shape: [512]}
      - {<<: *nhwc, label: resnet-50-3-reduce-nhwc, x_shape: [1, 28, 28, 512], weight_shape: [128, 1, 1, 512], bias_shape: [128]}
      - {<<: *nhwc, label: resnet-50-4-in-nhwc, x_shape: [1, 28, 28, 512], weight_shape: [256, 1, 1, 512], bias_shape: [256]}
      - {<<: *nhwc, label: resnet-50-3-3x3-nhwc, x_shape: [1, 28, 28, 128], weight_shape: [128, 3, 3, 128], bias_shape: [128], padding: 1}
      - {<<: *nhwc, label: resnet-50-4-down-nhwc, x_shape: [1, 28, 28, 256], weight_shape: [256, 3, 3, 256], bias_shape: [256], stride: 2, padding: 1}
      - {<<: *nhwc, label: resnet-50-4-shortcut-nhwc, x_shape: [1, 28, 28, 512], weight_shape: [1024, 1, 1, 512], bias_shape: [1024], stride: 2}
      - {<<: *nhwc, label: resnet-50-4-expand-nhwc, x_shape: [1, 14, 14, 256], weight_shape: [1024, 1, 1, 256], bias_shape: [1024]}
      - {<<: *nhwc, label: resnet-50-4-reduce-nhwc, x_shape: [1, 14, 14, 1024], weight_shape: [256, 1, 1, 1024], bias_shape: [256]}
      - {<<: *nhwc, label: resnet-50-5-in-nhwc, x_shape: [1, 14, 14, 1024], weight_shape: [512, 1, 1, 1024], bias_shape: [512]}
      - {<<: *nhwc, label: resnet-50-4-3x3-nhwc, x_shape: [1, 14, 14, 256], weight_shape: [256, 3, 3, 256], bias_shape: [256], padding: 1}
      - {<<: *nhwc, label: resnet-50-5-down-nhwc, x_shape: [1, 14, 14, 512], weight_shape: [512, 3, 3, 512], bias_shape: [512], stride: 2, padding: 1}
      - {<<: *nhwc, label: resnet-50-5-shortcut-nhwc, x_shape: [1, 14, 14, 1024], weight_shape: [2048, 1, 1, 1024], bias_shape: [2048], stride: 2}
      - {<<: *nhwc, label: resnet-50-5-expand-nhwc, x_shape: [1, 7, 7, 512], weight_shape: [2048, 1, 1, 512], bias_shape: [2048]}
      - {<<: *nhwc, label: resnet-50-5-reduce-nhwc, x_shape: [1, 7, 7, 2048], weight_shape: [512, 1, 1, 2048], bias_shape: [512]}
      - {<<: *nhwc, label: resnet-50-5-3x3-nhwc, x_shape: [1, 7, 7, 512], weight_shape: [512, 3, 3, 512], bias_shape: [512], padding: 1}
      - {<<: *nhwc, label: mobilenet-v1-depthwise-nhwc, x_shape: [1, 56, 56, 128], weight_shape: [128, 3, 3, 1], bias_shape: [128], padding: 1, groups: 128}
      - {<<: &nchw {dtypes: [float32, bfloat16], layout: NCHW, activation: relu, packed: true},
         label: resnet-50-conv1-nchw, x_shape: [1, 3, 224, 224], weight_shape: [64, 3, 7, 7], bias_shape: [64], stride: 2, padding: 3}
      - {<<: *nchw, label: resnet-50-2-in-nchw, x_shape: [1, 64, 56, 56], weight_shape: [64, 64, 1, 1], bias_shape: [64]}
      - {<<: *nchw, label: resnet-50-2-expand-nchw, x_shape: [1, 64, 56, 56], weight_shape: [256, 64, 1, 1], bias_shape: [256]}
      - {<<: *nchw, label: resnet-50-2-reduce-nchw, x_shape: [1, 256, 56, 56], weight_shape: [64, 256, 1, 1], bias_shape: [64]}
      - {<<: *nchw, label: resnet-50-3-in-nchw, x_shape: [1, 256, 56, 56], weight_shape: [128, 256, 1, 1], bias_shape: [128]}
      - {<<: *nchw, label: resnet-50-2-3x3-nchw, x_shape: [1, 64, 56, 56], weight_shape: [64, 64, 3, 3], bias_shape: [64], padding: 1}
      - {<<: *nchw, label: resnet-50-3-down-nchw, x_shape: [1, 128, 56, 56], weight_shape: [128, 128, 3, 3], bias_shape: [128], stride: 2, padding: 1}
      - {<<: *nchw, label: resnet-50-3-shortcut-nchw, x_shape: [1, 256, 56, 56], weight_shape: [512, 256, 1, 1], bias_shape: [512], stride: 2}
      - {<<: *nchw, label: resnet-50-3-expand-nchw, x_shape: [1, 128, 28, 28], weight_shape: [512, 128, 1, 1], bias_shape: [512]}
      - {<<: *nchw, label: resnet-50-3-reduce-nchw, x_shape: [1, 512, 28, 28], weight_shape: [128, 512, 1, 1], bias_shape: [128]}
      - {<<: *nchw, label: resnet-50-4-in-nchw, x_shape: [1, 512, 28, 28], weight_shape: [256, 512, 1, 1], bias_shape: [256]}
      - {<<: *nchw, label: resnet-50-3-3x3-nchw, x_shape: [1, 128, 28, 28], weight_shape: [128, 128, 3, 3], bias_shape: [128], padding: 1}
      - {<<: *nchw, label: resnet-50-4-down-nchw, x_shape: [1, 256, 28, 28], weight_shape: [256, 256, 3, 3], bias_shape: [256], stride: 2, padding: 1}
      - {<<: *nchw, label: resnet-50-4-shortcut-nchw, x_shape: [1, 512, 28, 28], weight_shape: [1024, 512, 1, 1], bias_shape: [1024], stride: 2}
      - {<<: *nchw, label: resnet-50-4-expand-nchw, x_shape: [1, 256, 14, 14], weight_shape: [1024, 256, 1, 1], bias_shape: [1024]}
      - {<<: *nchw, label: resnet-50-4-reduce-nchw, x_shape: [1, 1024, 14, 14], weight_shape: [256, 1024, 1, 1], bias_shape: [256]}
      - {<<: *nchw, label: resnet-50-5-in-nchw, x_shape: [1, 1024, 14, 14], weight_shape: [512, 1024, 1, 1], bias_shape: [512]}
      - {<<: *nchw, label: resnet-50-4-3x3-nchw, x_shape: [1, 256, 14, 14], weight_shape: [256, 256, 3, 3], bias_shape: [256], padding: 1}
      - {<<: *nchw, label: resnet-50-5-down-nchw, x_shape: [1, 512, 14, 14], weight_shape: [512, 512, 3, 3], bias_shape: [512], stride: 2, padding: 1}
      - {<<: *nchw, label: resnet-50-5-shortcut-nchw, x_shape: [1, 1024, 14, 14], weight_shape: [2048, 1024, 1, 1], bias_shape: [2048], stride: 2}
      - {<<: *nchw, label: resnet-50-5-expand-nchw, x_shape: [1, 512, 7, 7], weight_shape: [2048, 512, 1, 1], bias_shape: [2048]}
      - {<<: *nchw, label: resnet-50-5-reduce-nchw, x_shape: [1, 2048, 7, 7], weight_shape: [512, 2048, 1, 1], bias_shape: [512]}
      - {<<: *nchw, label: resnet-50-5-3x3-nchw, x_shape: [1, 512, 7, 7], weight_shape: [512, 512, 3, 3], bias_shape: [512], padding: 1}
      - {<<: *nchw, label: mobilenet-v1-depthwise-nchw, x_shape: [1, 128, 56, 56], weight_shape: [128, 1, 3, 3], bias_shape: [128], padding: 1, groups: 128}
    roofline:
      flops: "2 * product(y.shape) * KH * KW * C // groups"
      bytes: "elem_bytes * (N * C * min(H, OH * KH) * min(W, OW * KW) + product(weight.shape) + product(y.shape) + (0 if bias is None else O))"
    source: {op: ops/conv.cpp, kernel: schedules/conv.cpp, test: tests/support/window_problems.cpp}

  conv_transpose2d:
    family: convolution
    signature:
      inputs:
        - {name: x, dtype: "{float32, float16, bfloat16}", shape: "[N, C, H, W] if layout == 'NCHW' else [N, H, W, C]"}
        - {name: weight, dtype: "{float32, float16, bfloat16}", shape: "[C, O // groups, KH, KW] if layout == 'NCHW' else [C, KH, KW, O // groups]"}
        - {name: bias, dtype: "{float32, float16, bfloat16}", shape: "[O]", optional: true}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[N, O, OH, OW] if layout == 'NCHW' else [N, OH, OW, O]"}
      params:
        - {name: layout, type: str, default: NCHW}
        - {name: stride, type: "list[int]", default: [1, 1]}
        - {name: padding, type: "list[int]", default: [0, 0, 0, 0]}
        - {name: dilation, type: "list[int]", default: [1, 1]}
        - {name: groups, type: int, default: 1}
        - {name: activation, type: str, default: none}
      shape_rules:
        - "OH == (H - 1) * stride[0] + dilation[0] * (KH - 1) + 1 - padding[0] - padding[2]"
        - "OW == (W - 1) * stride[1] + dilation[1] * (KW - 1) + 1 - padding[1] - padding[3]"
    workloads:
      - {label: u-net-up-nhwc, dtypes: [float32], x_shape: [1, 64, 64, 256], weight_shape: [256, 2, 2, 128], bias_shape: [128], stride: 2, layout: NHWC}
      - {label: hifi-gan-nhwc, dtypes: [float32], x_shape: [1, 1, 512, 256], weight_shape: [256, 1, 16, 128], bias_shape: [128], stride: [1, 8], padding: [0, 4, 0, 4], layout: NHWC}
    roofline:
      flops: "2 * N * H * W * product(weight.shape)"
      bytes: "elem_bytes * (product(x.shape) + product(weight.shape) + product(y.shape) + (0 if bias is None else O))"
    source: {op: ops/conv_transpose.cpp, kernel: schedules/image.cpp, test: tests/support/image_problems.cpp}

  group_norm:
    family: convolution
    signature:
      inputs:
        - {name: x, dtype: "{float32, float16, bfloat16}", shape: "[N, C, H, W] if layout == 'NCHW' else [N, H, W, C]"}
        - {name: weight, dtype: "{float32, float16, bfloat16}", shape: "[C]", optional: true}
        - {name: bias, dtype: "{float32, float16, bfloat16}", shape: "[C]", optional: true}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[N, C, H, W] if layout == 'NCHW' else [N, H, W, C]"}
      params:
        - {name: layout, type: str, default: NCHW}
        - {name: groups, type: int}
        - {name: eps, type: float, default: 1.0e-5}
        - {name: activation, type: str, default: none}
      shape_rules:
        - "C % groups == 0"
    workloads:
      - {label: stable-diffusion-nchw, dtypes: [float32, bfloat16], x_shape: [2, 320, 64, 64], weight_shape: [320], bias_shape: [320], groups: 32, activation: silu}
      - {label: stable-diffusion-nhwc, dtypes: [float32, bfloat16], x_shape: [2, 64, 64, 320], weight_shape: [320], bias_shape: [320], groups: 32, activation: silu, layout: NHWC}
    roofline:
      flops: "7 * product(x.shape)"
      bytes: "elem_bytes * (2 * product(x.shape) + (0 if weight is None else C) + (0 if bias is None else C))"
    source: {op: ops/group_norm.cpp, kernel: schedules/image.cpp, test: tests/support/image_problems.cpp}

  resize:
    family: convolution
    signature:
      inputs:
        - {name: x, dtype: "{float32, float16, bfloat16}", shape: "[N, C, H, W] if layout == 'NCHW' else [N, H, W, C]"}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[N, C, OH, OW] if layout == 'NCHW' else [N, OH, OW, C]"}
      params:
        - {name: layout, type: str, default: NCHW}
        - {name: output_size, type: "list[int]"}
        - {name: mode, type: str, default: nearest}
        - {name: coordinates, type: str, default: half_pixel}
      shape_rules:
        - "OH == output_size[0]"
        - "OW == output_size[1]"
    workloads:
      - {label: segmentation-nchw, dtypes: [float32], x_shape: [1, 64, 64, 64], output_size: 128, mode: linear}
      - {label: segmentation-nhwc, dtypes: [float32], x_shape: [1, 64, 64, 64], output_size: 128, mode: linear, layout: NHWC}
    roofline:
      flops: "7 * product(y.shape)"
      bytes: "elem_bytes * (product(x.shape) + product(y.shape))"
    source: {op: ops/resize.cpp, kernel: schedules/image.cpp, test: tests/support/image_problems.cpp}

  maxpool2d:
    family: convolution
    signature:
      inputs:
        - {name: x, dtype: "{float32, float16, bfloat16}", shape: "[N, C, H, W] if layout == 'NCHW' else [N, H, W, C]"}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[N, C, OH, OW] if layout == 'NCHW' else [N, OH, OW, C]"}
      params:
        - {name: kernel, type: "list[int]"}
        - {name: stride, type: "list[int]", default: [0, 0]}
        - {name: layout, type: str, default: NCHW}
        - {name: padding, type: "list[int]", default: [0, 0, 0, 0]}
      shape_rules:
        - "OH == (H + padding[0] + padding[2] - kernel[0]) // (stride[0] or kernel[0]) + 1"
        - "OW == (W + padding[1] + padding[3] - kernel[1]) // (stride[1] or kernel[1]) + 1"
    workloads:
      - {label: resnet-50-nchw, dtypes: [float32, bfloat16], x_shape: [1, 64, 112, 112], kernel: 3, stride: 2, padding: 1}
      - {label: resnet-50-nhwc, dtypes: [float32, bfloat16], x_shape: [1, 112, 112, 64], kernel: 3, stride: 2, padding: 1, layout: NHWC}
    roofline:
      flops: "product(y.shape) * product(kernel)"
      bytes: "elem_bytes * (product(x.shape) + product(y.shape))"
    source: {op: ops/pool.cpp, kernel: schedules/pool.cpp, test: tests/support/window_problems.cpp}

  avgpool2d:
    family: convolution
    signature:
      inputs:
        - {name: x, dtype: "{float32, float16, bfloat16}", shape: "[N, C, H, W] if layout == 'NCHW' else [N, H, W, C]"}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[N, C, OH, OW] if layout == 'NCHW' else [N, OH, OW, C]"}
      params:
        - {name: kernel, type: "list[int]"}
        - {name: stride, type: "list[int]", default: [0, 0]}
        - {name: layout, type: str, default: NCHW}
        - {name: padding, type: "list[int]", default: [0, 0, 0, 0]}
        - {name: divisor_override, type: int, default: 0}
      shape_rules:
        - "OH == (H + padding[0] + padding[2] - kernel[0]) // (stride[0] or kernel[0]) + 1"
        - "OW == (W + padding[1] + padding[3] - kernel[1]) // (stride[1] or kernel[1]) + 1"
    workloads:
      - {label: densenet-121-transition-1, dtypes: [float32, bfloat16], x_shape: [1, 128, 56, 56], kernel: 2}
    roofline:
      flops: "product(y.shape) * product(kernel)"
      bytes: "elem_bytes * (product(x.shape) + product(y.shape))"
    source: {op: ops/pool.cpp, kernel: schedules/pool.cpp, test: tests/support/window_problems.cpp}

  relu:
    family: elementwise
    signature:
      inputs:
        - {name: x, dtype: "{float32, float16, bfloat16}", shape: "[..., N]"}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[..., N]"}
      shape_rules:
        - "y.shape == x.shape"
    workloads:
      - {label: resnet-50-conv1, dtypes: [float32, bfloat16], x_shape: [1, 64, 112, 112]}
    roofline:
      flops: "product(x.shape)"
      bytes: "elem_bytes * 2 * product(x.shape)"
    source: {op: ops/activation.cpp, kernel: schedules/pointwise.cpp, test: tests/support/plain_problems.cpp}

  silu:
    family: elementwise
    signature:
      inputs:
        - {name: x, dtype: "{float32, float16, bfloat16}", shape: "[..., N]"}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[..., N]"}
      shape_rules:
        - "y.shape == x.shape"
    workloads:
      - {label: sdxl-unet-1024, dtypes: [float32, bfloat16], x_shape: [2, 320, 128, 128]}
    roofline:
      flops: "4 * product(x.shape)"
      bytes: "elem_bytes * 2 * product(x.shape)"
    source: {op: ops/activation.cpp, kernel: schedules/pointwise.cpp, test: tests/support/plain_problems.cpp}

  gelu:
    family: elementwise
    signature:
      inputs:
        - {name: x, dtype: "{float32, float16, bfloat16}", shape: "[..., N]"}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[..., N]"}
      params:
        - {name: approximate, type: str, default: none}
      shape_rules:
        - "y.shape == x.shape"
    workloads:
      - {label: vit-b-224-mlp, dtypes: [float32, bfloat16], x_shape: [197, 3072]}
    roofline:
      flops: "5 * product(x.shape)"
      bytes: "elem_bytes * 2 * product(x.shape)"
    source: {op: ops/activation.cpp, kernel: schedules/pointwise.cpp, test: tests/support/plain_problems.cpp}

  silu_mul:
    family: elementwise
    signature:
      inputs:
        - {name: gate, dtype: "{float32, float16, bfloat16}", shape: "[..., N]"}
        - {name: up, dtype: "{float32, float16, bfloat16}", shape: "[..., N]"}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[..., N]"}
      shape_rules:
        - "gate.shape == up.shape == y.shape"
    workloads:
      - {label: llama-3.1-8b-prefill, dtypes: [bfloat16], gate_shape: [2048, 14336]}
      - {label: llama-3.1-8b-decode, dtypes: [bfloat16], gate_shape: [1, 14336]}
    roofline:
      flops: "5 * product(y.shape)"
      bytes: "elem_bytes * 3 * product(y.shape)"
    source: {op: ops/activation.cpp, kernel: schedules/pointwise.cpp, test: tests/support/plain_problems.cpp}

  add:
    family: elementwise
    signature:
      inputs:
        - {name: a, dtype: "{float32, float16, bfloat16}", shape: "[...]"}
        - {name: b, dtype: "{float32, float16, bfloat16}", shape: "[...]"}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[...]"}
      shape_rules:
        - "y.ndim == max(a.ndim, b.ndim)"
    workloads:
      - {label: llama-3.1-8b-residual, dtypes: [float32, bfloat16], a_shape: [2048, 4096], b_shape: [2048, 4096]}
    roofline:
      flops: "product(y.shape)"
      bytes: "elem_bytes * (product(a.shape) + product(b.shape) + product(y.shape))"
    source: {op: ops/arithmetic.cpp, kernel: schedules/pointwise.cpp, test: tests/support/plain_problems.cpp}

  mul:
    family: elementwise
    signature:
      inputs:
        - {name: a, dtype: "{float32, float16, bfloat16}", shape: "[...]"}
        - {name: b, dtype: "{float32, float16, bfloat16}", shape: "[...]"}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[...]"}
      shape_rules:
        - "y.ndim == max(a.ndim, b.ndim)"
    workloads:
      - {label: dinov2-l-layer-scale, dtypes: [float32, bfloat16], a_shape: [1370, 1024], b_shape: [1024]}
    roofline:
      flops: "product(y.shape)"
      bytes: "elem_bytes * (product(a.shape) + product(b.shape) + product(y.shape))"
    source: {op: ops/arithmetic.cpp, kernel: schedules/pointwise.cpp, test: tests/support/plain_problems.cpp}

  softmax:
    family: reduction
    signature:
      inputs:
        - {name: x, dtype: "{float32, float16, bfloat16}", shape: "[...]"}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[...]"}
      params:
        - {name: dim, type: int, default: -1}
      shape_rules:
        - "y.shape == x.shape"
    workloads:
      - {label: llama-3.1-logits, dtypes: [float32], x_shape: [1, 128256]}
      - {label: vit-b-224-scores, dtypes: [float32, bfloat16], x_shape: [12, 197, 197]}
    roofline:
      flops: "5 * product(x.shape)"
      bytes: "elem_bytes * 2 * product(x.shape)"
    source: {op: ops/reduction.cpp, kernel: schedules/reduction.cpp, test: tests/support/plain_problems.cpp}

  log_softmax:
    family: reduction
    signature:
      inputs:
        - {name: x, dtype: "{float32, float16, bfloat16}", shape: "[...]"}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[...]"}
      params:
        - {name: dim, type: int, default: -1}
      shape_rules:
        - "y.shape == x.shape"
    workloads:
      - {label: llama-3.1-logits, dtypes: [float32], x_shape: [1, 128256]}
    roofline:
      flops: "5 * product(x.shape)"
      bytes: "elem_bytes * 2 * product(x.shape)"
    source: {op: ops/reduction.cpp, kernel: schedules/reduction.cpp, test: tests/support/plain_problems.cpp}

  argmax:
    family: reduction
    signature:
      inputs:
        - {name: x, dtype: "{float32, float16, bfloat16}", shape: "[..., N]"}
      outputs:
        - {name: y, dtype: int64, shape: "[...]"}
      shape_rules:
        - "y.shape == x.shape[:-1]"
    workloads:
      - {label: llama-3.1-logits, dtypes: [float32], x_shape: [1, 128256]}
    roofline:
      flops: "product(x.shape)"
      bytes: "elem_bytes * product(x.shape) + 8 * product(y.shape)"
    source: {op: ops/reduction.cpp, kernel: schedules/reduction.cpp, test: tests/support/plain_problems.cpp}

  topk:
    family: reduction
    signature:
      inputs:
        - {name: x, dtype: "{float32, float16, bfloat16}", shape: "[..., N]"}
      outputs:
        - {name: values, dtype: "{float32, float16, bfloat16}", shape: "[..., k]"}
        - {name: indices, dtype: int64, shape: "[..., k]"}
      params:
        - {name: k, type: int}
      shape_rules:
        - "k <= N"
    workloads:
      - {label: qwen3-30b-a3b-router-512, dtypes: [float32], x_shape: [512, 128], k: 8}
      - {label: qwen3-logits, dtypes: [float32], x_shape: [1, 151936], k: 50}
    roofline:
      flops: "product(x.shape)"
      bytes: "elem_bytes * product(x.shape) + (elem_bytes + 8) * product(values.shape)"
    source: {op: ops/sampling.cpp, kernel: schedules/sampling.cpp, test: tests/support/serving_problems.cpp}

  sample:
    family: reduction
    signature:
      inputs:
        - {name: logits, dtype: "{float32, float16, bfloat16}", shape: "[..., V]"}
        - {name: uniform, dtype: float32, shape: "[...]"}
      outputs:
        - {name: y, dtype: int64, shape: "[...]"}
      params:
        - {name: temperature, type: float, default: 1}
        - {name: top_k, type: int, default: 0}
        - {name: top_p, type: float, default: 1}
        - {name: min_p, type: float, default: 0}
      shape_rules:
        - "y.shape == logits.shape[:-1]"
    workloads:
      - {label: qwen3-top-p, dtypes: [float32], logits_shape: [1, 151936], uniform_shape: [1], top_p: 0.9}
    roofline:
      flops: "4 * product(logits.shape)"
      bytes: "elem_bytes * product(logits.shape) + 12 * product(y.shape)"
    source: {op: ops/sampling.cpp, kernel: schedules/sampling.cpp, test: tests/support/serving_problems.cpp}

  mean:
    family: reduction
    signature:
      inputs:
        - {name: x, dtype: "{float32, float16, bfloat16}", shape: "[...]"}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[...]"}
      params:
        - {name: dim, type: int, default: -1}
      shape_rules:
        - "y.shape == x.shape[:dim] + x.shape[dim:][1:]"
    workloads:
      - {label: resnet-50-pool, dtypes: [float32, bfloat16], x_shape: [1, 2048, 49]}
    roofline:
      flops: "product(x.shape)"
      bytes: "elem_bytes * (product(x.shape) + product(y.shape))"
    source: {op: ops/reduction.cpp, kernel: schedules/reduction.cpp, test: tests/support/plain_problems.cpp}

  reduce_sum:
    family: reduction
    signature:
      inputs:
        - {name: x, dtype: "{float32, float16, bfloat16}", shape: "[...]"}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[...]"}
      params:
        - {name: dim, type: int, default: -1}
      shape_rules:
        - "y.shape == x.shape[:dim] + x.shape[dim:][1:]"
    workloads:
      - {label: minilm-pool, dtypes: [float32, bfloat16], x_shape: [32, 128, 384], dim: 1}
    roofline:
      flops: "product(x.shape)"
      bytes: "elem_bytes * (product(x.shape) + product(y.shape))"
    source: {op: ops/reduction.cpp, kernel: schedules/reduction.cpp, test: tests/support/plain_problems.cpp}

  embedding:
    family: movement
    signature:
      inputs:
        - {name: weight, dtype: "{float32, float16, bfloat16}", shape: "[V, D]"}
        - {name: ids, dtype: "{int32, int64}", shape: "[...]"}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[..., D]"}
      shape_rules:
        - "y.shape == ids.shape + (D,)"
    workloads:
      - {label: smollm2-135m-prefill, dtypes: [bfloat16], weight_shape: [49152, 576], ids_shape: [2048]}
    roofline:
      flops: "0"
      bytes: "elem_bytes * 2 * product(y.shape) + 8 * product(ids.shape)"
    source: {op: ops/movement.cpp, kernel: schedules/pointwise.cpp, test: tests/support/plain_problems.cpp}

  embedding_quantized:
    family: movement
    signature:
      inputs:
        - {name: weight, dtype: uint8, shape: "[V, row_bytes]"}
        - {name: ids, dtype: "{int32, int64}", shape: "[...]"}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[..., D]"}
      params:
        - {name: format, type: str}
      shape_rules:
        - "y.shape[:-1] == ids.shape"
    workloads:
      - {label: llama-3.1-8b-prefill, dtypes: [float32], weight_shape: [128256, 2304], ids_shape: [2048], format: q4_k}
    roofline:
      flops: "product(y.shape)"
      bytes: "elem_bytes * product(y.shape) + (8 + row_bytes) * product(ids.shape)"
    source: {op: ops/movement.cpp, kernel: schedules/pointwise.cpp, test: tests/support/quantized_problems.cpp}

  copy:
    family: movement
    signature:
      inputs:
        - {name: x, dtype: "{float32, float16, bfloat16}", shape: "[..., N]"}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[..., N]"}
      shape_rules:
        - "y.shape == x.shape"
    workloads:
      - {label: llama-3.1-8b-prefill, dtypes: [float32, bfloat16], x_shape: [2048, 4096]}
    roofline:
      flops: "0"
      bytes: "elem_bytes * 2 * product(x.shape)"
    source: {op: ops/movement.cpp, kernel: schedules/pointwise.cpp, test: tests/support/plain_problems.cpp}

  repeat:
    family: movement
    signature:
      inputs:
        - {name: x, dtype: "{float32, float16, bfloat16}", shape: "[...]"}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[...]"}
      params:
        - {name: times, type: int}
        - {name: dim, type: int, default: 0}
      shape_rules:
        - "y.ndim == x.ndim and y.shape[dim] == times * x.shape[dim]"
    workloads:
      - {label: llama-3.1-8b-key-heads, dtypes: [bfloat16], x_shape: [8, 1, 2048, 128], times: 4, dim: 1}
    roofline:
      flops: "0"
      bytes: "elem_bytes * (product(x.shape) + product(y.shape))"
    source: {op: ops/movement.cpp, kernel: schedules/pointwise.cpp, test: tests/support/plain_problems.cpp}

  concat:
    family: movement
    signature:
      inputs:
        - {name: a, dtype: "{float32, float16, bfloat16}", shape: "[...]"}
        - {name: b, dtype: "{float32, float16, bfloat16}", shape: "[...]"}
      outputs:
        - {name: y, dtype: "{float32, float16, bfloat16}", shape: "[...]"}
      params:
        - {name: dim, type: int, default: 0}
      shape_rules:
        - "y.shape[dim] == a.shape[dim] + b.shape[dim]"
    workloads:
      - {label: flux.1-text-and-image, dtypes: [bfloat16], a_shape: [512, 3072], b_shape: [4096, 3072]}
    roofline:
      flops: "0"
      bytes: "elem_bytes * 2 * product(y.shape)"
    source: {op: ops/movement.cpp, kernel: schedules/pointwise.cpp, test: tests/support/plain_problems.cpp}
