// A GGUF file's keys and names, as those of Transformers. A key that llama.cpp might act on and
// that this does not know is refused.
#pragma once

#include "gguf.h"
#include "json.h"

// "model.layers.3.self_attn.q_proj.weight" gives "blk.3.attn_q.weight".
inline std::string gguf_name(std::string name) {
  constexpr auto kParts = std::to_array<std::pair<std::string_view, std::string_view>>(
      {{"model.embed_tokens", "token_embd"},
       {"model.norm", "output_norm"},
       {"lm_head", "output"},
       {"model.layers", "blk"},
       {"input_layernorm", "attn_norm"},
       {"post_attention_layernorm", "ffn_norm"},
       {"self_attn.o_proj", "attn_output"},
       {"self_attn.", "attn_"},
       {"mlp.experts.gate_proj", "ffn_gate_exps"},
       {"mlp.experts.up_proj", "ffn_up_exps"},
       {"mlp.experts.down_proj", "ffn_down_exps"},
       {"mlp.gate.", "ffn_gate_inp."},
       {"mlp.", "ffn_"},
       {"_proj", ""}});
  for (const auto& [theirs, ours] : kParts) {
    if (const size_t at = name.find(theirs); at != name.npos) name.replace(at, theirs.size(), ours);
  }
  return name;
}

inline Json config_of(Json keys, const std::map<std::string, StoredTensor>& tensors) {
  const auto architecture = get<std::string>(keys, "general.architecture", "");
  const std::map<std::string, std::string> families = {
      {"llama", "llama"}, {"qwen2", "qwen2"}, {"qwen3", "qwen3"}, {"qwen3moe", "qwen3_moe"}};
  require(families.contains(architecture), "general.architecture is " +
                                               GgufFile::shown(architecture) +
                                               ", not llama, qwen2, qwen3 or qwen3moe");
  require(get<std::string>(keys, "general.type", "model") == "model",
          "general.type is not \"model\"");
  // Each key is taken out as it is read.
  const auto take = [&](const std::string& key, const Json& fallback = {}) {
    const std::string full = architecture + "." + key;
    Json value = keys.contains(full) ? keys[full] : fallback;
    keys.erase(full);
    return value;
  };
  const auto size = [&](const std::string& key, const Json& fallback = {}) {
    const Json value = take(key, fallback);
    require(value.is_number_integer() && value > 0 && value < 1 << 30,
            architecture + "." + key + " is missing or out of range");
    return value.get<int64_t>();
  };
  const auto expect = [&](const std::string& key, const Json& only) {
    require(take(key, only) == only,
            architecture + "." + key + " is not " + only.dump() + ", which is not supported");
  };
  require(tensors.contains("token_embd.weight"), "the checkpoint has no token_embd.weight");
  const int64_t hidden = size("embedding_length"), heads = size("attention.head_count");
  const int64_t head_dim = size("attention.key_length", hidden / heads);
  Json config = {{"model_type", families.at(architecture)},
                 {"vocab_size", size("vocab_size", tensors.at("token_embd.weight").shape[0])},
                 {"num_hidden_layers", size("block_count")},
                 {"max_position_embeddings", size("context_length")},
                 {"hidden_size", hidden},
                 {"intermediate_size", size("feed_forward_length")},
                 {"num_attention_heads", heads},
                 {"num_key_value_heads", size("attention.head_count_kv", heads)},
                 {"head_dim", head_dim},
                 {"rms_norm_eps", take("attention.layer_norm_rms_epsilon")},
                 {"tie_word_embeddings", true},
                 {"sliding_window", nullptr},
                 {"attention_bias", tensors.contains("blk.0.attn_output.bias")},
                 {"mlp_bias", tensors.contains("blk.0.ffn_down.bias")}};
  require(config["rms_norm_eps"].is_number(),
          architecture + ".attention.layer_norm_rms_epsilon is missing");
  expect("attention.value_length", head_dim), expect("rope.dimension_count", head_dim),
      expect("attention.causal", true);
  if (architecture == "qwen3moe") {
    config["num_experts"] = size("expert_count"),
    config["num_experts_per_tok"] = size("expert_used_count");
    config["moe_intermediate_size"] = size("expert_feed_forward_length");
    config["norm_topk_prob"] = true;
  }
  expect("expert_count", 0), expect("expert_used_count", 0);

  Json type = take("rope.scaling.type", "linear");
  const Json factor = take("rope.scaling.factor", take("rope.scale_linear", 0));
  if (type == "none" || factor == 0) type = "default";
  config["rope_parameters"] = {
      {"rope_type", type},
      {"rope_theta", take("rope.freq_base")},
      {"factor", type == "default" ? Json() : factor},
      {"original_max_position_embeddings", take("rope.scaling.original_context_length")},
      {"beta_fast", take("rope.scaling.yarn_beta_fast")},
      {"beta_slow", take("rope.scaling.yarn_beta_slow")}};
  expect("rope.scaling.attn_factor", 1), take("rope.scaling.finetuned");
  for (const auto& item : keys.items())
    require(!item.key().starts_with(architecture + "."),
            "the key " + GgufFile::shown(item.key()) + " is not supported");
  return config;
}
