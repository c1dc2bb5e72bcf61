#include "models/onnx/attention.h"

#include <cmath>

namespace halyard::graph::internal {
namespace {

// As [B, H, S, D], from that or from [B, S, H * D].
Value by_head(Operation& op, size_t input, const char* count) {
  const Value x = op[input];
  expect_rank(fmt::format("input {}", input), x, 3, 4);
  return x.rank() == 4 ? (op.ignore(count), x) : split_heads(x, op.integer(count));
}

// What attn_mask adds to scores of this shape.
Value bias_from_mask(Operation& op, DType dtype, const Dims& scores) {
  Value bias = op[3].dtype() == boolean ? as_bias(op[3], dtype, -INFINITY) : op[3].cast(dtype);
  // From version 24 on, a mask hides the keys past its end, even where it could be broadcast.
  if (op.opset >= 24 && bias.rank() > 0 && proves_at_most(bias.dim(-1) + 1, scores.back()))
    bias = padded(bias, bias.rank() - 1, 0, scores.back() - bias.dim(-1),
                  number_like(bias, -INFINITY));
  bias.broadcast(scores);
  return bias;
}

Value attention(Operation& op) {
  op.ignore("softmax_precision");
  const Value q = by_head(op, 0, "q_num_heads");
  Value k = by_head(op, 1, "kv_num_heads"), v = by_head(op, 2, "kv_num_heads");
  expect_real(q);
  if (op.has(4)) k = concatenated({op[4], k}, 2), v = concatenated({op[5], v}, 2);
  const Dim queries = q.dim(2), keys = k.dim(2);
  Scoring scoring{op.has("scale") ? std::optional(op.real("scale")) : std::nullopt,
                  std::max(op.real("softcap", 0), 0.0)};
  if (op.has(3))
    scoring.biases.push_back(bias_from_mask(op, q.dtype(), {q.dim(0), q.dim(1), queries, keys}));
  if (op.has(6))
    scoring.biases.push_back(
        as_bias(less(counting(keys), along_axis(op[6], 0, 4)), q.dtype(), -INFINITY));

  // A query's own position among the keys.
  const Value offset = op.has(6) ? sub(along_axis(op[6], 0, 4), size_value(queries))
                                 : size_value(op.has(4) ? op[4].dim(2) : 0);
  const int64_t left = op.integer("left_window_size", -1),
                right = op.integer("right_window_size", -1);
  if (left >= 0)
    scoring.biases.push_back(
        as_bias(compute("Not", {lower_triangle(queries, keys, sub(offset, size_value(left + 1)))}),
                q.dtype(), -INFINITY));
  if (right >= 0)
    scoring.biases.push_back(as_bias(lower_triangle(queries, keys, add(offset, size_value(right))),
                                     q.dtype(), -INFINITY));
  // A query that is left no key gives zeros, whatever its scores.
  Value is_empty = constant(boolean, {}, {0});
  const bool is_causal = op.integer("is_causal", 0) != 0;
  if (!scoring.biases.empty()) {
    Value total = scoring.biases[0];
    for (size_t i = 1; i < scoring.biases.size(); ++i) total = add(total, scoring.biases[i]);
    const Value first =
        min_of(where(equal(total, number_like(q, -INFINITY)), size_value(keys), counting(keys)));
    const Value last = size_value(keys - 1);
    is_empty = less(
        is_causal ? compute("Min", {add(unsqueezed(counting(queries), 1), offset), last}) : last,
        first);
    scoring.biases = {total};
  }
  if (is_causal)
    scoring.biases.push_back(as_bias(lower_triangle(queries, keys, offset), q.dtype(), -INFINITY));

  const Attended result = attend(q, k, v, scoring);
  const int64_t step = op.integer("qk_matmul_output_mode", 0);
  if (step < 0 || step > 3) fail("qk_matmul_output_mode is {}, expected 0 to 3", step);
  const Value zero = number_like(q, 0), y = where(is_empty, zero, result.y);
  op.more = {k, v, step == 3 ? where(is_empty, zero, result.steps[3]) : result.steps[step]};
  return op[0].rank() == 4 ? y : merge_heads(y);
}

Value rotary(Operation& op) {
  const Value x = by_head(op, 0, "num_heads");
  const int64_t given = op.integer("rotary_embedding_dim", 0);
  const auto table = [&](size_t input) {
    const Value rows = op.has(3) ? compute("Gather", {op[input], op[3]}) : op[input];
    return rows.sliced(-1, 0, (given != 0 ? given : x.size(3)) / 2);
  };
  const Value y = rotated(x, table(1), table(2), op.integer("interleaved", 0) != 0);
  return op[0].rank() == 4 ? y : merge_heads(y);
}

void define_attention(Definitions& d) {
  d.insert({{"Attention", attention}, {"RotaryEmbedding", rotary}});
}

HALYARD_DEFINITIONS(define_attention);

}  // namespace

Value split_heads(const Value& x, int64_t heads) {
  expect_rank("a tensor of heads", x, 3, 3);
  if (heads < 1) fail("it has {} heads", heads);
  return x.reshaped({x.dim(0), x.dim(1), heads, x.dim(2) / heads}).moved(2, 1);
}

Value merge_heads(const Value& x) { return flattened(x.moved(1, 2), 2); }

Value as_bias(const Value& is_seen, DType dtype, double fill) {
  return where(is_seen, constant(dtype, {}, {0}), constant(dtype, {}, {fill}));
}

Attended attend(const Value& q, const Value& k, const Value& v, const Scoring& scoring) {
  const Dim group = q.dim(1) / max(k.dim(1), 1);
  const double scale = scoring.scale ? *scoring.scale : 1 / std::sqrt(q.size(3));
  const Value scores = mul(matmul(q, repeated(k, 1, group, true).moved(2, 3)), scale),
              cap = number_like(q, scoring.cap);
  const Value capped = scoring.cap > 0 ? mul(compute("Tanh", {div(scores, cap)}), cap) : scores;
  std::optional<Value> bias;
  for (const Value& each : scoring.biases) bias = bias ? add(*bias, each) : each;
  const Value biased = bias ? add(capped, *bias) : capped, weights = compute("Softmax", {biased});
  return {matmul(weights.cast(v.dtype()), repeated(v, 1, group, true)).cast(q.dtype()),
          {scores, capped, biased, weights}};
}

Value rotated(const Value& heads, const Value& cos, const Value& sin, bool interleaved) {
  expect_rank("a table of angles", cos, 3, 3), expect_rank("a table of angles", sin, 3, 3);
  const int64_t size = 2 * cos.size(2);
  // A pair lies along the last axis.
  const auto paired = [&](const Value& x) {
    return interleaved ? x.reshaped(dims_between(x, 0, 3) + Dims{size / 2, 2}) : x;
  };
  const auto table = [&](const Value& rows) {
    return paired(repeated(unsqueezed(rows, 1), 3, 2, interleaved));
  };
  const Value x = paired(heads.sliced(3, 0, size));
  const int64_t half = x.size(-1) / 2;
  const Value turned =
      concatenated({compute("Neg", {x.sliced(-1, half, half)}), x.sliced(-1, 0, half)}, -1);
  const Value y = flattened(add(mul(x, table(cos)), mul(turned, table(sin))), 3);
  return concatenated({y, heads.sliced(3, size, heads.dim(3) - size)}, 3);
}

}  // namespace halyard::graph::internal
