// config.json, as Transformers reads it. What would make it compute anything else is refused.
#pragma once

#include <cmath>
#include <set>

#include "host.h"
#include "json.h"

struct Config {
  explicit Config(Json json) {
    const std::string family = get<std::string>(json, "model_type", "");
    require(
        std::set<std::string>{"llama", "mistral", "qwen2", "qwen3", "qwen3_moe"}.contains(family),
        "model_type is '" + family + "', not llama, mistral, qwen2, qwen3 or qwen3_moe");
    // The family's defaults are for a key that is left out, and not for one that is null.
    const bool llama = family == "llama", mistral = family == "mistral";
    json.emplace("max_position_embeddings", llama ? 2048 : mistral ? 131072 : 32768);
    if (!llama) json.emplace("num_key_value_heads", mistral ? 8 : family == "qwen3_moe" ? 4 : 32);
    if (!llama) json.emplace("sliding_window", 4096);
    if (family == "qwen3") json.emplace("head_dim", 128);

    require(get<std::string>(json, "hidden_act", "silu") == "silu", "hidden_act is not silu");
    require(get(json, "is_causal", true), "is_causal = false is not supported");
    for (const char* key : {"quantization_config", "per_layer_config", "attention_chunk_size"})
      require(get(json, key, Json()).empty(), std::string(key) + " is not supported");
    vocabulary = size(json, "vocab_size"), layers = size(json, "num_hidden_layers");
    require(layers <= 1 << 12, "num_hidden_layers is more than 4096");
    hidden = size(json, "hidden_size"), inner = size(json, "intermediate_size");
    heads = size(json, "num_attention_heads"), kv_heads = size(json, "num_key_value_heads", heads);
    head_dim = size(json, "head_dim", hidden / heads);
    eps = get(json, "rms_norm_eps", 1e-6);
    tied = get(json, "tie_word_embeddings", false);
    head_norms = family.starts_with("qwen3");
    out_bias = (llama || head_norms) && get(json, "attention_bias", false);
    qkv_bias = out_bias || family == "qwen2";
    mlp_bias = llama && get(json, "mlp_bias", false);
    read_windows(json, family);
    read_rope(json);
    read_experts(json, family);
  }

  int64_t vocabulary, layers, hidden, inner, heads, kv_heads, head_dim;
  double eps;
  bool tied, head_norms, qkv_bias, out_bias, mlp_bias;
  std::vector<int64_t> windows;  // of each layer, or 0
  std::vector<bool> has_experts;
  int64_t experts = 0, experts_used = 0, expert_inner = 0;
  bool normalizes_shares = false;
  host_rope_table_params rope = host_rope_table_defaults();

 private:
  static int64_t size(const Json& json, const char* key, int64_t fallback = 0) {
    const Json value = get<Json>(json, key, fallback);
    require(value.is_number_integer() && value > 0 && value < 1 << 30,
            std::string(key) + " is missing or out of range");
    return value;
  }

  void read_windows(const Json& json, const std::string& family) {
    const bool qwen = family.starts_with("qwen");
    const bool slides = !get(json, "sliding_window", Json()).is_null() &&
                        (!qwen || get(json, "use_sliding_window", false));
    require(!slides || family != "llama", "sliding_window is not supported for llama");
    const int64_t first =
        qwen && family != "qwen3_moe" ? get<int64_t>(json, "max_window_layers", 28) : 0;
    const Json types = family == "qwen3_moe" ? Json() : get(json, "layer_types", Json());
    require(types.is_null() || (types.is_array() && std::ssize(types) == layers),
            "layer_types does not have an entry for each layer");
    for (int64_t i = 0; i < layers; ++i) {
      const bool windowed = types.is_null() ? slides && i >= first : types[i] != "full_attention";
      if (windowed && !types.is_null()) {
        require(slides && types[i] == "sliding_attention",
                "layer_types has " + types[i].dump() + ", which is unknown or has no window");
      }
      windows.push_back(windowed ? size(json, "sliding_window") : 0);
    }
  }

  void read_experts(const Json& json, const std::string& family) {
    has_experts.resize(layers);
    if (family != "qwen3_moe") return;
    experts = size(json, "num_local_experts", size(json, "num_experts", 128));
    experts_used = size(json, "num_experts_per_tok", 8);
    require(experts_used <= experts, "a token cannot use more experts than there are");
    expert_inner = size(json, "moe_intermediate_size", 768);
    normalizes_shares = get(json, "norm_topk_prob", false);
    const auto dense = get(json, "mlp_only_layers", std::set<int64_t>());
    for (int64_t i = 0; i < layers; ++i)
      has_experts[i] = !dense.contains(i) && (i + 1) % size(json, "decoder_sparse_step", 1) == 0;
  }

  void read_rope(const Json& json) {
    Json given = get(json, "rope_scaling", Json());
    if (given.empty()) given = get(json, "rope_parameters", Json::object());
    require(given.is_object(), "rope_scaling or rope_parameters is not an object");
    // Each key is taken out as it is read, so those that remain are unknown.
    const auto take = [&](const char* key, const auto& fallback) {
      auto value = get(given, key, fallback);
      given.erase(key);
      return value;
    };
    const std::map<std::string, int64_t> types = {{"default", HOST_ROPE_TABLE_ROPE_TYPE_DEFAULT},
                                                  {"linear", HOST_ROPE_TABLE_ROPE_TYPE_LINEAR},
                                                  {"llama3", HOST_ROPE_TABLE_ROPE_TYPE_LLAMA3},
                                                  {"yarn", HOST_ROPE_TABLE_ROPE_TYPE_YARN}};
    const std::string type = take("rope_type", take("type", std::string("default")));
    require(types.contains(type), "RoPE's type " + Json(type).dump() + " is not supported");
    require(take("partial_rotary_factor", get(json, "partial_rotary_factor", 1.0)) == 1,
            "partial_rotary_factor is not supported");
    require(given.value("truncate", Json(true)) == true, "RoPE's truncate is not supported");
    given.erase("truncate");

    const char* original = "original_max_position_embeddings";
    const int64_t longest = size(json, "max_position_embeddings");
    rope.rope_type = types.at(type);
    rope.rotary_dim = head_dim;
    rope.rope_theta = take("rope_theta", get(json, "rope_theta", 1e4));
    rope.original_max_position_embeddings = get(json, original, take(original, longest));
    const double stretch = static_cast<double>(longest) / rope.original_max_position_embeddings;
    rope.factor = take("factor", type == "yarn" ? stretch : rope.factor);
    rope.low_freq_factor = take("low_freq_factor", rope.low_freq_factor);
    rope.high_freq_factor = take("high_freq_factor", rope.high_freq_factor);
    if (const double beta = take("beta_fast", 0.0); beta != 0) rope.beta_fast = beta;
    if (const double beta = take("beta_slow", 0.0); beta != 0) rope.beta_slow = beta;
    const double some = take("mscale", 0.0), all = take("mscale_all_dim", 0.0);
    if (const double step = 0.1 * std::log(std::max(rope.factor, 1.0)); some != 0 && all != 0)
      rope.attention_factor = (some * step + 1) / (all * step + 1);
    rope.attention_factor = take("attention_factor", rope.attention_factor);
    for (const auto& [key, value] : given.items())
      require(value.is_null(), "RoPE's " + key + " = " + value.dump() + " is not supported");
  }
};
