// The transformer. All of its arithmetic is in generated kernels.
#pragma once

#include <algorithm>
#include <span>

#include "batch.h"
#include "network.h"

struct ModelOptions {
  DLDataType dtype, cache_dtype;
  BatchLimits limits;
  llm_sample_params sampling;
};

class Model {
 public:
  Model(Checkpoint& checkpoint, Device& device, const ModelOptions& options)
      : c_(checkpoint.config),
        device_(device),
        options_(options),
        net_(checkpoint, c_, Loader(checkpoint, device, options.dtype), options.limits.context),
        inputs_(device, options.limits) {
    // llama.cpp reorders a Llama's queries and keys, so that RoPE turns adjacent values.
    interleaved_ = checkpoint.is_gguf && checkpoint.config["model_type"] == "llama";
    allocate_activations();
    // A first pass only asks each operator how much workspace it needs for the largest batch.
    forward(inputs_.largest());
    device.context.workspace = device.allocate(device.context.workspace_size = workspace_bytes_);
    is_measuring_ = false;
  }

  int64_t vocabulary() const { return c_.vocabulary; }

  // Adds a batch's tokens to their sequences, and draws a token for each of its wanted rows.
  std::vector<int64_t> step(const Batch& batch) {
    const Inputs in = inputs_.upload(batch);
    // What changes from one step to the next is read on the device, so one recording serves for
    // all.
    if (batch.is_decoding() && device_.type != kDLCPU) {
      std::function<void()>& recorded = recordings_[batch.ids.size()];
      if (!recorded) recorded = device_.record([&] { forward(in); });
      recorded();
    } else {
      forward(in);
    }
    std::vector<int64_t> tokens(batch.wanted.size());
    device_.copy_out(tokens.data(), next_.data(), tokens.size() * sizeof(int64_t));
    if (device_.type == kDLCPU && batch.ids.size() > 1)
      release_pages(
          {static_cast<char*>(net_.embeddings.values.data()), net_.embeddings.values.bytes()});
    return tokens;
  }

  // Those of the last step's wanted rows, in the model's type.
  std::vector<char> logits(int64_t rows) {
    std::vector<char> bytes(logits_.slice(0, 0, rows).bytes());
    device_.copy_out(bytes.data(), logits_.data(), bytes.size());
    return bytes;
  }

 private:
  // Calls an operator, or else notes its need of workspace.
#define CALL(op, params, output, ...)                                                         \
  do {                                                                                        \
    size_t bytes = 0;                                                                         \
    check(is_measuring_ ? llm_##op##_workspace(&device_.context, __VA_ARGS__, &bytes, params) \
                        : llm_##op(&device_.context, __VA_ARGS__, output, params));           \
    workspace_bytes_ = std::max(workspace_bytes_, bytes);                                     \
  } while (false)

  void forward(const Inputs& in) {
    int64_t n = in.ids.shape()[0];
    Tensor residual = rows_of(residual_, n), x = rows_of(x_, n);
    embed(in.ids, residual);
    normalize(residual, net_.layers[0].first_norm, x);
    for (const Layer& l : net_.layers) {
      const bool is_last = &l == &net_.layers.back();
      Tensor mixed = attend(l, in, x);
      // The last layer's keys are all that is kept of the other rows.
      if (is_last && (in.wanted.shape()[0] < n || is_measuring_)) {
        n = in.wanted.shape()[0], x = rows_of(x_, n);
        mixed = gather(mixed, in.wanted,
                       Tensor({n, mixed.shape()[1]}, options_.dtype, qkv_.data(), device_.type));
        residual = gather(residual, in.wanted, rows_of(spare_, n));
      }
      apply(l.out, mixed, x);
      add_and_normalize(x, residual, l.second_norm);
      l.router.empty() ? feed_forward(l, x) : mix_experts(l, x);
      add_and_normalize(x, residual, is_last ? net_.last_norm : (&l + 1)->first_norm);
    }
    apply(net_.head, x, rows_of(logits_, n));
    CALL(sample, &options_.sampling, rows_of(next_, n), rows_of(logits_, n), in.uniform);
  }

  Tensor attend(const Layer& l, const Inputs& in, const Tensor& x) {
    const int64_t n = x.shape()[0], kv_heads = c_.kv_heads;
    const Tensor qkv = rows_of(qkv_, n), heads = qkv.split(1, c_.heads + (2 * kv_heads));
    const Tensor q = heads.slice(1, 0, c_.heads), k = heads.slice(1, c_.heads, kv_heads);
    Tensor kv = heads.slice(1, c_.heads, 2 * kv_heads);
    apply(l.qkv, x, qkv);
    if (c_.head_norms) normalize(q, l.q_norm, q), normalize(k, l.k_norm, k);
    if (!is_measuring_) {
      auto rope = llm_rope_qk_defaults();
      rope.positions = in.positions, rope.interleaved = interleaved_ ? 1 : 0;
      check(llm_rope_qk(&device_.context, q, k, net_.cos, net_.sin, &rope));
      if (options_.cache_dtype != options_.dtype) kv = convert(kv, rows_of(narrow_kv_, n));
      check(llm_cache_write(&device_.context, l.keys, kv.slice(1, 0, kv_heads), in.slots, nullptr));
      check(llm_cache_write(&device_.context, l.values, kv.slice(1, kv_heads, kv_heads), in.slots,
                            nullptr));
    }
    auto attention = llm_attention_paged_defaults();
    attention.window = l.window;
    const int64_t pages = options_.limits.pages();
    const Tensor mixed = rows_of(mixed_, n);
    CALL(attention_paged, &attention, mixed.split(1, c_.heads), q, l.keys.split(0, pages),
         l.values.split(0, pages), in.pages, in.kv_len, in.q_start);
    return mixed;
  }

  void feed_forward(const Layer& l, const Tensor& x) {
    const Tensor both = rows_of(gate_up_, x.shape()[0]), gate = both.slice(1, 0, c_.inner);
    apply(l.gate_up, x, both);
    CALL(silu_mul, nullptr, gate, gate, both.slice(1, c_.inner, c_.inner));
    apply(l.down, gate, x);
  }

  void mix_experts(const Layer& l, const Tensor& x) {
    const int64_t n = x.shape()[0];
    const Tensor scores = rows_of(scores_, n), shares = rows_of(shares_, n),
                 chosen = rows_of(chosen_, n);
    const Tensor gate = rows_of(experts_gate_, n), up = rows_of(experts_up_, n),
                 results = rows_of(results_, n);
    apply(l.router, x, scores);
    if (!c_.normalizes_shares) CALL(softmax, nullptr, scores, scores);
    auto top = llm_topk_defaults();
    top.k = c_.experts_used;
    size_t bytes = 0;
    check(is_measuring_ ? llm_topk_workspace(&device_.context, scores, &bytes, &top)
                        : llm_topk(&device_.context, scores, shares, chosen, &top));
    workspace_bytes_ = std::max(workspace_bytes_, bytes);
    if (c_.normalizes_shares) CALL(softmax, nullptr, shares, shares);

    apply(l.experts_gate, x.split(1, 1), chosen, gate);
    apply(l.experts_up, x.split(1, 1), chosen, up);
    CALL(silu_mul, nullptr, gate, gate, up);
    apply(l.experts_down, gate, chosen, results);
    CALL(matmul, nullptr, x.split(1, 1), shares.split(1, 1), results);
  }

  void apply(const Linear& linear, const Tensor& x, const Tensor& y) {
    for (int64_t first = 0; const Weights& w : linear) {
      const Tensor part = y.slice(1, std::exchange(first, first + w.outputs()), w.outputs());
      const auto quantized = params_for(w, llm_linear_quantized_defaults());
      const auto plain = params_for(w, llm_linear_defaults());
      if (w.is_quantized()) CALL(linear_quantized, &quantized, part, x, w.values);
      if (!w.is_quantized()) CALL(linear, &plain, part, x, w.values);
    }
  }

  void apply(const Weights& w, const Tensor& x, const Tensor& chosen, const Tensor& y) {
    const auto quantized = params_for(w, llm_linear_experts_quantized_defaults());
    if (w.is_quantized()) CALL(linear_experts_quantized, &quantized, y, x, w.values, chosen);
    if (!w.is_quantized()) CALL(linear_experts, nullptr, y, x, w.values, chosen);
  }

  void embed(const Tensor& ids, const Tensor& y) {
    const Weights& w = net_.embeddings;
    const auto quantized = params_for(w, llm_embedding_quantized_defaults());
    if (w.is_quantized()) {
      CALL(embedding_quantized, &quantized, y, w.values, ids);
    } else {
      convert(gather(w.values, ids, rows_of(embedded_, y.shape()[0])), y);
    }
  }

  Tensor gather(const Tensor& from, const Tensor& ids, const Tensor& to) {
    CALL(embedding, nullptr, to, from, ids);
    return to;
  }

  Tensor convert(const Tensor& from, const Tensor& to) {
    CALL(copy, nullptr, to, from);
    return to;
  }

  void normalize(const Tensor& x, const Tensor& weight, const Tensor& y) {
    auto params = llm_rmsnorm_defaults();
    params.eps = c_.eps;
    CALL(rmsnorm, &params, y, x, weight);
  }

  void add_and_normalize(const Tensor& x, const Tensor& residual, const Tensor& weight) {
    auto params = llm_add_rmsnorm_defaults();
    params.eps = c_.eps;
    if (!is_measuring_)
      check(llm_add_rmsnorm(&device_.context, x, residual, weight, x, residual, &params));
  }
#undef CALL

  static Tensor rows_of(const Tensor& tensor, int64_t count) { return tensor.slice(0, 0, count); }

  void allocate_activations() {
    const BatchLimits& most = options_.limits;
    const auto make = [&](std::vector<int64_t> shape, DLDataType dtype) {
      shape.insert(shape.begin(), most.tokens);
      return device_.empty(shape, dtype);
    };
    const DLDataType dtype = options_.dtype;
    const int64_t q = c_.heads * c_.head_dim, kv = c_.kv_heads * c_.head_dim,
                  used = c_.experts_used;
    for (Tensor* tensor : {&residual_, &spare_, &x_}) *tensor = make({c_.hidden}, dtype);
    qkv_ = make({q + (2 * kv)}, dtype), mixed_ = make({q}, dtype),
    gate_up_ = make({2 * c_.inner}, dtype);
    narrow_kv_ = make({2 * c_.kv_heads, c_.head_dim}, options_.cache_dtype);
    embedded_ = make({c_.hidden}, net_.embeddings.values.dtype());
    scores_ = make({c_.experts}, dtype), shares_ = make({used}, dtype),
    chosen_ = make({used}, kI64);
    experts_gate_ = make({used, c_.expert_inner}, dtype),
    experts_up_ = make({used, c_.expert_inner}, dtype);
    results_ = make({used, c_.hidden}, dtype);
    logits_ = device_.empty({most.wanted, c_.vocabulary}, dtype),
    next_ = device_.empty({most.wanted}, kI64);
    for (Layer& l : net_.layers) {
      for (Tensor* cache : {&l.keys, &l.values})
        *cache =
            device_.empty({most.pages() * kPage, c_.kv_heads, c_.head_dim}, options_.cache_dtype);
    }
  }

  const Config c_;
  Device& device_;
  const ModelOptions options_;
  Network net_;
  InputBuffers inputs_;
  bool interleaved_, is_measuring_ = true;
  size_t workspace_bytes_ = 0;
  Tensor embedded_, residual_, spare_, x_, qkv_, narrow_kv_, mixed_, gate_up_, logits_, next_;
  Tensor scores_, shares_, chosen_, experts_gate_, experts_up_, results_;
  std::map<size_t, std::function<void()>> recordings_;  // by the number of sequences
};
