// The transformer. All of its arithmetic is in generated kernels.
#pragma once

#include <algorithm>
#include <numeric>
#include <span>

#include "config.h"
#include "weights.h"

class Model {
 public:
  // `capacity` is the most tokens that a text may have.
  Model(const Checkpoint& checkpoint, Device& device, DLDataType dtype, int64_t capacity)
      : c_(checkpoint.config), device_(device), capacity_(capacity) {
    Loader load(checkpoint, device, dtype);
    const int64_t q = c_.heads * c_.head_dim, kv = c_.kv_heads * c_.head_dim;
    for (int i = 0; i < c_.layers; ++i) {
      const std::string layer = "model.layers." + std::to_string(i), mlp = layer + ".mlp.",
                        attention = layer + ".self_attn.";
      Layer& l = layers_.emplace_back();
      l.first_norm = load.plain(layer + ".input_layernorm.weight", {c_.hidden});
      l.qkv = load.linear(
          {{attention + "q_proj", q}, {attention + "k_proj", kv}, {attention + "v_proj", kv}},
          c_.hidden, c_.qkv_bias);
      l.window = c_.windows[i];
      if (c_.head_norms) {
        l.q_norm = load.plain(attention + "q_norm.weight", {c_.head_dim});
        l.k_norm = load.plain(attention + "k_norm.weight", {c_.head_dim});
      }
      // A head's keys are adjacent in memory, since attention reads them so.
      l.cache = device.empty({2 * c_.kv_heads, capacity, c_.head_dim}, dtype).swap(0, 1);
      l.out = load.linear({{attention + "o_proj", c_.hidden}}, q, c_.out_bias);
      l.second_norm = load.plain(layer + ".post_attention_layernorm.weight", {c_.hidden});
      l.gate_up = load.linear({{mlp + "gate_proj", c_.inner}, {mlp + "up_proj", c_.inner}},
                              c_.hidden, c_.mlp_bias);
      l.down = load.linear({{mlp + "down_proj", c_.hidden}}, c_.inner, c_.mlp_bias);
    }
    // Tying only fills in the one of these that the checkpoint lacks.
    const auto either = [&](const std::string& name, const char* other) {
      return c_.tied && !checkpoint.has(name + ".weight") ? other : name;
    };
    embeddings_ =
        load.plain(either("model.embed_tokens", "lm_head") + ".weight", {c_.vocabulary, c_.hidden});
    last_norm_ = load.plain("model.norm.weight", {c_.hidden});
    head_ = load.linear({{either("lm_head", "model.embed_tokens"), c_.vocabulary}}, c_.hidden);
    std::tie(cos_, sin_) = load.rope_tables(c_.rope, capacity);

    const auto rows = [&](int64_t width) { return device.empty({kChunk, width}, dtype); };
    residual_ = rows(c_.hidden), x_ = rows(c_.hidden), qkv_ = rows(q + 2 * kv), mixed_ = rows(q);
    gate_up_ = rows(2 * c_.inner), logits_ = device.empty({1, c_.vocabulary}, dtype);
    inputs_ = device.empty({1 + 2 * kChunk}, kI64), next_ = device.empty({1}, kI64);
    reserve_workspace();
    decode_ = device.record([this] { forward(1); });
  }

  // Starts another text.
  void clear() { length_ = 0; }

  // Adds tokens to the text, and returns the likeliest next one.
  int64_t extend(std::span<const int64_t> ids) {
    require(length_ + std::ssize(ids) <= capacity_, "the text is longer than --context");
    require(std::ranges::all_of(ids, [&](int64_t id) { return id >= 0 && id < c_.vocabulary; }),
            "a token is not in the vocabulary");
    while (!ids.empty()) {
      const int64_t n = std::min(std::ssize(ids), kChunk);
      std::vector<int64_t> inputs(1 + 2 * n, length_ + n);
      std::copy_n(ids.begin(), n, &inputs[1]);
      std::iota(inputs.begin() + 1 + n, inputs.end(), length_);
      device_.copy_in(inputs_.data(), inputs.data(), inputs.size() * sizeof(int64_t));
      length_ += n;
      n == 1 ? decode_() : forward(n);
      ids = ids.subspan(n);
    }
    int64_t next = 0;
    device_.copy_out(&next, next_.data(), sizeof next);
    return next;
  }

 private:
  static constexpr int64_t kChunk = 512;  // tokens at a time

  struct Layer {
    Tensor first_norm, q_norm, k_norm, second_norm;
    Tensor cache;  // [position, the heads of k and then of v, head_dim]
    Linear qkv, out, gate_up, down;
    int64_t window = 0;
  };

  // The last n tokens go through the model. What changes from one step to the next is read from
  // `inputs_`, on the device, so a recording of one step serves for all.
  void forward(int64_t n) {
    const halyard_context* context = &device_.context;
    const Tensor length = inputs_.slice(0, 0, 1), ids = inputs_.slice(0, 1, n),
                 positions = inputs_.slice(0, 1 + n, n);
    const Tensor residual = residual_.slice(0, 0, n), x = x_.slice(0, 0, n),
                 qkv = qkv_.slice(0, 0, n), mixed = mixed_.slice(0, 0, n),
                 gate_up = gate_up_.slice(0, 0, n);
    const Tensor heads = qkv.split(1, c_.heads + 2 * c_.kv_heads), q = heads.slice(1, 0, c_.heads),
                 k = heads.slice(1, c_.heads, c_.kv_heads),
                 kv = heads.slice(1, c_.heads, 2 * c_.kv_heads);
    const Tensor gate = gate_up.slice(1, 0, c_.inner), up = gate_up.slice(1, c_.inner, c_.inner);

    auto norm = llm_rmsnorm_defaults();
    auto add_norm = llm_add_rmsnorm_defaults();
    auto rope = llm_rope_qk_defaults();
    auto attention = llm_attention_defaults();
    norm.eps = add_norm.eps = c_.eps;
    rope.positions = positions;
    attention.causal = LLM_ATTENTION_CAUSAL_BOTTOM_RIGHT, attention.kv_len = length;
    // A CPU's threads share out the keys better if there are no more than are used.
    const int64_t keys = device_.type == kDLCPU ? length_ : capacity_;

    check(llm_embedding(context, embeddings_, ids, residual, nullptr));
    check(llm_rmsnorm(context, residual, layers_[0].first_norm, x, &norm));
    for (const Layer& l : layers_) {
      apply(l.qkv, x, qkv);
      if (l.q_norm.data() != nullptr) {
        check(llm_rmsnorm(context, q, l.q_norm, q, &norm));
        check(llm_rmsnorm(context, k, l.k_norm, k, &norm));
      }
      check(llm_rope_qk(context, q, k, cos_, sin_, &rope));
      check(llm_cache_write(context, l.cache, kv, positions, nullptr));
      const Tensor cached = l.cache.slice(0, 0, keys).split(0, 1);
      attention.window = l.window;
      check(llm_attention(context, q.split(0, 1), cached.slice(2, 0, c_.kv_heads),
                          cached.slice(2, c_.kv_heads, c_.kv_heads),
                          mixed.split(1, c_.heads).split(0, 1), &attention));
      apply(l.out, mixed, x);
      check(llm_add_rmsnorm(context, x, residual, l.second_norm, x, residual, &add_norm));

      apply(l.gate_up, x, gate_up);
      check(llm_silu_mul(context, gate, up, gate, nullptr));
      apply(l.down, gate, x);
      const Tensor& next_norm = &l == &layers_.back() ? last_norm_ : (&l + 1)->first_norm;
      check(llm_add_rmsnorm(context, x, residual, next_norm, x, residual, &add_norm));
    }
    apply(head_, x.slice(0, n - 1, 1), logits_);
    check(llm_argmax(context, logits_, next_, nullptr));
  }

  void apply(const Linear& linear, const Tensor& x, const Tensor& y) const {
    const llm_linear_params params = linear.params();
    check(llm_linear(&device_.context, x, linear.weight, y, &params));
  }

  // A query answers for all smaller shapes too. The other operators need less than these do.
  void reserve_workspace() {
    halyard_context& context = device_.context;
    const auto outline = [&](const std::vector<int64_t>& shape) {
      return Tensor(shape, x_.dtype(), nullptr, device_.type);
    };
    const Tensor cached = outline({1, capacity_, c_.kv_heads, c_.head_dim});
    size_t most = 0, bytes = 0;
    check(llm_attention_workspace(&context, outline({1, kChunk, c_.heads, c_.head_dim}), cached,
                                  cached, &most, nullptr));
    for (const Linear* linear :
         {&layers_[0].qkv, &layers_[0].out, &layers_[0].gate_up, &layers_[0].down, &head_}) {
      const llm_linear_params params = linear->params();
      check(llm_linear_workspace(&context, outline({kChunk, linear->weight.shape()[1]}),
                                 linear->weight, &bytes, &params));
      most = std::max(most, bytes);
    }
    context.workspace = device_.allocate(context.workspace_size = most);
  }

  const Config c_;
  Device& device_;
  const int64_t capacity_;
  int64_t length_ = 0;
  std::vector<Layer> layers_;
  Tensor embeddings_, last_norm_, cos_, sin_;
  Linear head_;
  Tensor residual_, x_, qkv_, mixed_, gate_up_, logits_, next_;
  Tensor inputs_;  // the text's length, then the new tokens' ids, and then their positions
  std::function<void()> decode_;
};
