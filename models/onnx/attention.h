// Attention and RoPE, spelt out as PyTorch's exporter does, for the operators that have them
// inside.
#pragma once

#include "models/onnx/definitions.h"

namespace halyard::graph::internal {

// [B, S, H * D] as [B, H, S, D], and back.
Value split_heads(const Value& x, int64_t heads);
Value merge_heads(const Value& x);

struct Scoring {
  std::optional<double> scale = {};  // by default 1 / sqrt(D)
  double cap = 0;
  std::vector<Value> biases = {};
};
// `fill` where this is false, and otherwise 0.
Value as_bias(const Value& is_seen, DType dtype, double fill);

struct Attended {
  Value y;
  // The scores: scaled; capped; biased; and the weights.
  std::array<Value, 4> steps;
};
// Each is [B, H, S, D]. k and v may have fewer heads.
Attended attend(const Value& q, const Value& k, const Value& v, const Scoring& scoring);

// Turns as many of each head's elements as the tables, which are [B, S, R / 2], have angles for.
Value rotated(const Value& heads, const Value& cos, const Value& sin, bool interleaved);

}  // namespace halyard::graph::internal
