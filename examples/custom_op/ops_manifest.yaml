version: 1
project: custom_op

ops:
  prepare_qkv:
    family: position
    signature:
      inputs:
        - &q {name: q, dtype: &any "{float32, float16, bfloat16}", shape: "[S, Hq, D]"}
        - {name: k, dtype: *any, shape: "[S, Hk, D]"}
        - {name: v, dtype: *any, shape: "[S, Hk, D]"}
        - {name: q_weight, dtype: *any, shape: "[D]"}
        - {name: k_weight, dtype: *any, shape: "[D]"}
        - {name: cos, dtype: float32, shape: "[P, D // 2]"}
        - {name: sin, dtype: float32, shape: "[P, D // 2]"}
        - &k_cache {name: k_cache, dtype: *any, shape: "[C, Hk, D]"}
        - &v_cache {name: v_cache, dtype: *any, shape: "[C, Hk, D]"}
        - {name: positions, dtype: &index "{int32, int64}", shape: "[S]"}
        - {name: slots, dtype: *index, shape: "[S]"}
      outputs: [*q, *k_cache, *v_cache]
      params:
        - {name: eps, type: float, default: 1.0e-6}
    workloads:
      - &prefill
        label: qwen3-8b-prefill
        dtypes: [bfloat16]
        q_shape: [2048, 32, 128]
        k_cache_shape: [2048, 8, 128]
        cos_shape: [2048, 64]
      - {<<: *prefill, label: qwen3-8b-decode, q_shape: [1, 32, 128]}
    roofline:
      flops: "7 * S * (Hq + Hk) * D"
      bytes: "elem_bytes * 2 * S * (Hq + 2 * Hk) * D + 4 * S * D"
    source: {op: prepare_qkv.cpp, kernel: prepare_qkv.cpp}
