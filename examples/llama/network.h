// Which weights a model has, by their names in a checkpoint.
#pragma once

#include "config.h"
#include "weights.h"

struct Layer {
  Tensor first_norm, q_norm, k_norm, second_norm;
  Tensor keys, values;  // [slot, head, head_dim], where a page has consecutive slots
  Linear qkv, out, gate_up, down, router;
  Weights experts_gate, experts_up, experts_down;
  int64_t window = 0;
};

struct Network {
  Network(Checkpoint& checkpoint, const Config& c, Loader load, int64_t context) {
    // Tying only fills in the one of these that the checkpoint lacks. The largest tensor comes
    // first, while there is room to hold it twice.
    const auto either = [&](const std::string& name, const char* other) {
      return c.tied && !checkpoint.has(name + ".weight") ? other : name;
    };
    head = load.linear({{either("lm_head", "model.embed_tokens"), c.vocabulary}}, c.hidden);
    embeddings =
        load.table(either("model.embed_tokens", "lm_head") + ".weight", c.vocabulary, c.hidden);
    last_norm = load.vector("model.norm.weight", c.hidden);
    std::tie(cos, sin) = load.rope_tables(c.rope, context);
    for (int i = 0; i < c.layers; ++i) layers.push_back(load_layer(load, c, i));
    checkpoint.require_all_used();
  }

  Weights embeddings;
  std::vector<Layer> layers;
  Linear head;
  Tensor last_norm, cos, sin;

 private:
  static Layer load_layer(Loader& load, const Config& c, int i) {
    const std::string layer = "model.layers." + std::to_string(i), mlp = layer + ".mlp.",
                      attention = layer + ".self_attn.";
    const int64_t q = c.heads * c.head_dim, kv = c.kv_heads * c.head_dim;
    Layer l;
    l.first_norm = load.vector(layer + ".input_layernorm.weight", c.hidden);
    l.qkv = load.linear(
        {{attention + "q_proj", q}, {attention + "k_proj", kv}, {attention + "v_proj", kv}},
        c.hidden, c.qkv_bias);
    l.window = c.windows[i];
    if (c.head_norms) {
      l.q_norm = load.vector(attention + "q_norm.weight", c.head_dim);
      l.k_norm = load.vector(attention + "k_norm.weight", c.head_dim);
    }
    l.out = load.linear({{attention + "o_proj", c.hidden}}, q, c.out_bias);
    l.second_norm = load.vector(layer + ".post_attention_layernorm.weight", c.hidden);
    if (c.has_experts[i]) {
      l.router = load.linear({{mlp + "gate", c.experts}}, c.hidden);
      l.experts_gate =
          load.experts(mlp + "experts.", "gate_proj", c.experts, c.expert_inner, c.hidden);
      l.experts_up = load.experts(mlp + "experts.", "up_proj", c.experts, c.expert_inner, c.hidden);
      l.experts_down =
          load.experts(mlp + "experts.", "down_proj", c.experts, c.hidden, c.expert_inner);
    } else {
      l.gate_up = load.linear({{mlp + "gate_proj", c.inner}, {mlp + "up_proj", c.inner}}, c.hidden,
                              c.mlp_bias);
      l.down = load.linear({{mlp + "down_proj", c.hidden}}, c.inner, c.mlp_bias);
    }
    return l;
  }
};
