version: 1
project: qk_norm

ops:
  qk_norm:
    family: norm
    signature:
      inputs:
        - &q {name: q, dtype: &any "{float32, float16, bfloat16}", shape: "[S, Hq, D]"}
        - &k {name: k, dtype: *any, shape: "[S, Hk, D]"}
        - {name: q_weight, dtype: *any, shape: "[D]"}
        - {name: k_weight, dtype: *any, shape: "[D]"}
      outputs: [*q, *k]
      params:
        - {name: eps, type: float, default: 1.0e-6}
      shape_rules:
        - "Hq % Hk == 0"
    workloads:
      - {label: qwen3-8b-prefill, dtypes: [bfloat16], q_shape: [2048, 32, 128], k_shape: [2048, 8, 128]}
      - {label: qwen3-8b-decode, dtypes: [bfloat16], q_shape: [1, 32, 128], k_shape: [1, 8, 128]}
    roofline:
      flops: "4 * S * (Hq + Hk) * D"
      bytes: "elem_bytes * 2 * (S * (Hq + Hk) + 1) * D"
    source: {op: qk_norm.cpp, kernel: qk_norm.cpp}
