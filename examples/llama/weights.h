// A checkpoint's sizes and weights, as the kernels take them.
#pragma once

#include <set>

#include "checkpoint.h"
#include "device.h"

struct Config {
  explicit Config(const Json& json) {
    const std::string family = get<std::string>(json, "model_type", "");
    require(std::set<std::string>{"llama", "mistral", "qwen2", "qwen3"}.contains(family),
            "model_type is '" + family + "', not llama, mistral, qwen2 or qwen3");
    require(get<std::string>(json, "hidden_act", "silu") == "silu", "hidden_act is not silu");
    require(!get(json, "use_sliding_window", false), "use_sliding_window is not supported");
    const auto size = [&](const char* key, int64_t fallback = 0) {
      const int64_t value = get(json, key, fallback);
      require(value > 0 && value < 1 << 20, std::string(key) + " is missing or out of range");
      return value;
    };
    vocabulary = size("vocab_size"), layers = size("num_hidden_layers");
    hidden = size("hidden_size"), inner = size("intermediate_size");
    heads = size("num_attention_heads"), kv_heads = size("num_key_value_heads", heads);
    head_dim = size("head_dim", hidden / heads);
    window = family == "mistral" ? get(json, "sliding_window", 0) : 0;
    eps = get(json, "rms_norm_eps", 1e-6);
    tied = get(json, "tie_word_embeddings", false);
    rope = get(json, "rope_parameters", get(json, "rope_scaling", Json::object()));
    rope.emplace("rope_theta", get(json, "rope_theta", 1e4));
  }

  host_rope_table_params rope_params(int64_t positions) const {
    host_rope_table_params p = host_rope_table_defaults();
    p.rotary_dim = head_dim, p.max_position = positions;
    const std::map<Json, int64_t> types = {{"default", HOST_ROPE_TABLE_ROPE_TYPE_DEFAULT},
                                           {"linear", HOST_ROPE_TABLE_ROPE_TYPE_LINEAR},
                                           {"llama3", HOST_ROPE_TABLE_ROPE_TYPE_LLAMA3},
                                           {"yarn", HOST_ROPE_TABLE_ROPE_TYPE_YARN}};
    const std::map<std::string, double*> reals = {{"rope_theta", &p.rope_theta},
                                                  {"factor", &p.factor},
                                                  {"low_freq_factor", &p.low_freq_factor},
                                                  {"high_freq_factor", &p.high_freq_factor},
                                                  {"beta_fast", &p.beta_fast},
                                                  {"beta_slow", &p.beta_slow},
                                                  {"attention_factor", &p.attention_factor}};
    for (const auto& [key, value] : rope.items()) {
      if ((key == "rope_type" || key == "type") && types.contains(value)) {
        p.rope_type = types.at(value);
      } else if (key == "original_max_position_embeddings") {
        p.original_max_position_embeddings = value;
      } else if (!value.is_null()) {
        require(reals.contains(key), "RoPE's " + key + " = " + value.dump() + " is not supported");
        *reals.at(key) = value;
      }
    }
    return p;
  }

  int64_t vocabulary, layers, hidden, inner, heads, kv_heads, head_dim, window;
  double eps;
  bool tied;
  Json rope;
};

struct Linear {
  Tensor weight, bias;
  const void* packed = nullptr;  // then the weight has no data

  llm_linear_params params() const {
    llm_linear_params p = llm_linear_defaults();
    p.bias = bias.data() != nullptr ? static_cast<const DLTensor*>(bias) : nullptr;
    p.packed = packed;
    return p;
  }
};

// Converts tensors, and puts them on a device.
class Loader {
 public:
  using Parts = std::vector<std::pair<std::string, int64_t>>;  // names, and their rows

  Loader(const Checkpoint& checkpoint, Device& device, DLDataType dtype)
      : checkpoint_(checkpoint), device_(device), dtype_(dtype) {}

  Tensor plain(const std::string& name, const std::vector<int64_t>& shape) {
    return device_.upload(stack({{name, shape[0]}}, "", shape, dtype_));
  }

  // Several projections of one input, as one product.
  Linear linear(const Parts& parts, int64_t depth) {
    Linear made;
    const auto& [first, rows] = parts[0];
    if (checkpoint_.has(first + ".bias"))
      made.bias = device_.upload(stack(parts, ".bias", {0}, dtype_));
    // Under f32, 16-bit weights are widened as they are read, which changes no result.
    const DLDataType stored = checkpoint_.tensor(first + ".weight", {rows, depth}).dtype();
    const Tensor weight = stack(parts, ".weight", {0, depth}, dtype_.bits == 32 ? stored : dtype_);
    if (device_.type != kDLCPU) return {device_.upload(weight), made.bias};

    const Tensor x({1, depth}, dtype_);
    size_t bytes = 0;
    check(llm_linear_packed_size(x, weight, &bytes, nullptr));
    void* packed = device_.allocate(bytes);
    check(llm_linear_pack(&device_.context, x, weight, packed, bytes, nullptr));
    return {{weight.shape(), weight.dtype()}, made.bias, packed};
  }

  std::pair<Tensor, Tensor> rope_tables(const host_rope_table_params& params) {
    const int64_t rows = params.max_position;
    const Tensor both = staged({2 * rows, params.rotary_dim / 2}, kF32);
    const Tensor cos = both.slice(0, 0, rows), sin = both.slice(0, rows, rows);
    check(host_rope_table(&device_.context, cos, sin, &params), host_last_error);
    return {device_.upload(cos), device_.upload(sin)};
  }

 private:
  // Valid until the next.
  Tensor staged(const std::vector<int64_t>& shape, DLDataType dtype) {
    staging_.resize(Tensor(shape, dtype).bytes());
    return {shape, dtype, staging_.data()};
  }

  // Joins tensors along their first axis, whose size in `shape` is ignored.
  Tensor stack(const Parts& parts, const char* suffix, std::vector<int64_t> shape,
               DLDataType dtype) {
    std::vector<Tensor> pieces;
    int64_t rows = 0;
    for (const auto& [name, count] : parts) {
      rows += shape[0] = count;
      pieces.push_back(checkpoint_.tensor(name + suffix, shape));
    }
    shape[0] = std::exchange(rows, 0);
    const Tensor all = staged(shape, dtype);
    for (const Tensor& piece : pieces) {
      check(host_copy(&device_.context, piece, all.slice(0, rows, piece.shape()[0]), nullptr),
            host_last_error);
      rows += piece.shape()[0];
    }
    return all;
  }

  const Checkpoint& checkpoint_;
  Device& device_;
  DLDataType dtype_;
  std::vector<char> staging_;
};
