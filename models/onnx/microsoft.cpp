// The fused operators that ONNX Runtime's optimizer and model builder write.
// https://github.com/microsoft/onnxruntime/blob/main/docs/ContribOperators.md
#include <cmath>

#include "models/onnx/attention.h"

namespace halyard::graph::internal {
namespace {

Value plus_input(Operation& op, const Value& x, size_t input) {
  return op.has(input) ? add(x, op[input]) : x;
}

Value normalized(Operation& op, const char* kind, std::vector<Value> inputs,
                 const std::optional<Value>& shift) {
  if (shift) inputs.push_back(*shift);
  return compute(kind, inputs, {{"epsilon", op.real("epsilon", 1e-12)}});
}

Value skip_norm(Operation& op, bool is_rms) {
  const Value sum = add(plus_input(op, op[0], is_rms ? 3 : 4), op[1]);
  op.unsupported_outputs = {1, 2};
  op.more = {sum, sum, sum};
  return normalized(op, is_rms ? "RMSNormalization" : "LayerNormalization", {sum, op[2]},
                    is_rms ? std::nullopt : op.optional(3));
}

Value embed_and_norm(Operation& op) {
  const Value ids = op[0];
  expect_rank("input_ids", ids, 2, 2);
  op.ignore("mask_index_type");
  Value sum =
      add(taken(op[2], 0, ids), taken(op[3], 0, op.optional(8).value_or(counting(ids.dim(1)))));
  if (op.has(4)) sum = add(sum, taken(op[4], 0, op[1]));
  const Value ones = op.has(7) ? equal(op[7], number_like(op[7], 1)).cast(i32)
                               : constant(i32, {}, {0}).broadcast(ids.dims());
  op.more = {selected(sum_of(ones), 1, 0), sum};
  return normalized(op, "LayerNormalization", {sum, op[5]}, op[6]);
}

Value group_norm_of(Operation& op, const Value& given) {
  const bool is_last = op.integer("channels_last", 1) != 0;
  const Value x = widened(is_last ? given.moved(-1, 1) : given);
  Value y = compute("GroupNormalization", {x, op[1].cast(x.dtype()), op[2].cast(x.dtype())},
                    {{"num_groups", op.integer("groups")}, {"epsilon", op.real("epsilon", 1e-5)}});
  if (op.integer("activation") != 0) y = compute("Swish", {y});
  return (is_last ? y.moved(1, -1) : y).cast(given.dtype());
}

Scoring scoring_of(Operation& op) {
  return {op.real("scale", 0) != 0 ? std::optional(op.real("scale")) : std::nullopt};
}

// The mask is a length for each sequence, or has a 1 for each key or score that counts.
Value attend_masked(Operation& op, const Value& q, const Value& k, const Value& v,
                    size_t mask_input, size_t bias_input) {
  Scoring scoring = scoring_of(op);
  const double fill = op.real("mask_filter_value", -10000);
  if (op.has(mask_input)) {
    const Value mask = op[mask_input];
    expect_rank("the mask", mask, 1, 3);
    const Value is_seen =
        mask.rank() == 1
            ? less(counting(k.dim(2)), along_axis(mask.broadcast({q.dim(0)}).cast(i64), 0, 4))
            : less(number_like(mask, 0),
                   unsqueezed(mask.rank() == 2 ? unsqueezed(mask, 1) : mask, 1));
    scoring.biases.push_back(as_bias(is_seen, q.dtype(), fill));
  }
  if (op.has(bias_input))
    scoring.biases = {scoring.biases.empty() ? op[bias_input]
                                             : add(scoring.biases[0], op[bias_input])};
  if (op.integer("unidirectional", 0) != 0)
    scoring.biases.push_back(as_bias(
        lower_triangle(q.dim(2), k.dim(2), size_value(k.dim(2) - q.dim(2))), q.dtype(), -INFINITY));
  return merge_heads(attend(q, k, v, scoring).y);
}

Value projected_attention(Operation& op) {
  op.expect("do_rotary", 0), op.expect("past_present_share_buffer", 0),
      op.ignore("rotary_embedding_dim");
  const Value qkv = plus_input(op, matmul(op[0], op[1]), 2);
  const int64_t heads = op.integer("num_heads");
  const Shape widths = op.integers("qkv_hidden_sizes", Shape(3, qkv.size(-1) / 3));
  if (widths.size() != 3) fail("qkv_hidden_sizes has {} values, expected 3", widths.size());
  const auto part = [&](int64_t start, int64_t width) {
    return split_heads(qkv.sliced(-1, start, width), heads);
  };
  Value k = part(widths[0], widths[1]), v = part(widths[0] + widths[1], widths[2]);
  if (op.has(4))
    k = concatenated({selected(op[4], 0, 0), k}, 2),
    v = concatenated({selected(op[4], 0, 1), v}, 2);
  if (op.outputs > 1) op.more = {concatenated({unsqueezed(k, 0), unsqueezed(v, 0)}, 0)};
  return attend_masked(op, part(0, widths[0]), k, v, 3, 5);
}

Value multi_head_attention(Operation& op) {
  const int64_t heads = op.integer("num_heads");
  if (op[0].rank() != 3 || !op.has(2)) throw Unsupported("packing q, k and v in one input");
  // Keys and values that are by head already have had their bias.
  const auto part = [&](size_t input, const Dim& start) {
    const Value x = op[input];
    return x.rank() == 4
               ? x
               : split_heads(op.has(3) ? add(x, op[3].sliced(0, start, x.dim(-1))) : x, heads);
  };
  Value k = part(1, op[0].dim(2)), v = part(2, 2 * op[0].dim(2));
  if (op.has(6)) k = concatenated({op[6], k}, 2), v = concatenated({op[7], v}, 2);
  op.more = {k, v};
  return attend_masked(op, part(0, 0), k, v, 4, 5);
}

// The present is the past with the new tokens appended, so no sequence may be padded.
Value group_query_attention(Operation& op) {
  const int64_t heads = op.integer("num_heads"), key_heads = op.integer("kv_num_heads"),
                window = op.integer("local_window_size", -1);
  op.expect("qk_output", 0);
  if (op.integer("smooth_softmax", 0) == 1) throw Unsupported("smooth_softmax=1");
  const Value all = split_heads(op[0], op.has(1) ? heads : heads + (2 * key_heads));
  Value q = all.sliced(1, 0, heads),
        k = op.has(1) ? split_heads(op[1], key_heads) : all.sliced(1, heads, key_heads),
        v = op.has(2) ? split_heads(op[2], key_heads) : all.sliced(1, heads + key_heads, key_heads);
  const Dim past = op.has(3) ? op[3].dim(2) : 0, tokens = q.dim(2), total = past + tokens;
  const Value lasts = flattened(op[5], 0);
  const Value misfit = max_of(compute("Abs", {sub(lasts, size_like(lasts, total - 1))}))
                           .named("the padding of a sequence");
  if (!unify(read_sizes(op[6].reshaped({}))[0], total) ||
      !unify(read_count(misfit, runtime::kMaxExtent), 0))
    throw Unsupported("padding, or a past with spare room,");
  const bool interleaved = op.integer("rotary_interleaved", 0) != 0;
  if (op.integer("do_rotary", 0) != 0) {
    const Value positions =
        op.optional(9).value_or(unsqueezed(add(counting(tokens), size_value(past)), 0));
    for (Value* x : {&q, &k})
      *x = rotated(*x, taken(op[7], 0, positions), taken(op[8], 0, positions), interleaved);
  }
  op.ignore(7), op.ignore(8), op.ignore(9);
  if (op.has(3)) k = concatenated({op[3], k}, 2), v = concatenated({op[4], v}, 2);
  op.more = {k, v};
  Scoring scoring = scoring_of(op);
  scoring.cap = op.real("softcap", 0);
  if (op.has(10)) scoring.biases.push_back(op[10]);
  if (window >= 0)
    scoring.biases.push_back(
        as_bias(compute("Not", {lower_triangle(tokens, total, size_value(past - window))}),
                q.dtype(), -INFINITY));
  scoring.biases.push_back(
      as_bias(lower_triangle(tokens, total, size_value(past)), q.dtype(), -INFINITY));
  return merge_heads(attend(q, k, v, scoring).y);
}

// One position is that of the first token.
Value rotary_embedding(Operation& op) {
  op.expect("is_packed_batching", 0), op.expect("scale", 1), op.ignore("rotary_embedding_dim");
  const int64_t stated = op.integer("num_heads", 0);
  const Value x =
      op[0].rank() == 4
          ? op[0]
          : split_heads(op[0], stated != 0
                                   ? stated
                                   : op[0].size(-1) / std::max<int64_t>(2 * op[2].size(-1), 1));
  const Value positions =
      op[1].rank() == 2 ? op[1] : add(unsqueezed(counting(x.dim(2)), 0), op[1].reshaped({}));
  const Value y = rotated(x, taken(op[2], 0, positions), taken(op[3], 0, positions),
                          op.integer("interleaved", 0) != 0);
  return op[0].rank() == 4 ? y : merge_heads(y);
}

Value fused_matmul(Operation& op) {
  const auto operand = [&](size_t input, const std::string& name) {
    const Value x = op.integer("transBatch" + name, 0) != 0 ? op[input].moved(0, -2) : op[input];
    return op.integer("trans" + name, 0) != 0 && x.rank() > 1 ? x.moved(-1, -2) : x;
  };
  return mul(matmul(operand(0, "A"), operand(1, "B")), op.real("alpha", 1));
}

void define_microsoft(Definitions& all) {
  Definitions d = {
      {"EmbedLayerNormalization", embed_and_norm},  {"Attention", projected_attention},
      {"MultiHeadAttention", multi_head_attention}, {"GroupQueryAttention", group_query_attention},
      {"RotaryEmbedding", rotary_embedding},        {"FusedMatMul", fused_matmul}};
  d["Gelu"] =
      d["BiasGelu"] = [](Operation& op) { return compute("Gelu", {plus_input(op, op[0], 1)}); };
  d["FastGelu"] = [](Operation& op) {
    return compute("Gelu", {plus_input(op, op[0], 1)}, {{"approximate", "tanh"}});
  };
  d["QuickGelu"] = [](Operation& op) {
    return compute("Swish", {op[0]}, {{"alpha", op.real("alpha", 1.702)}});
  };
  d["BiasAdd"] = [](Operation& op) { return add(add(op[0], op[1]), op[2]); };
  d["BiasSplitGelu"] = [](Operation& op) {
    const Value x = add(op[0], op[1]);
    const Dim half = x.dim(-1) / 2;
    return mul(x.sliced(-1, 0, half), compute("Gelu", {x.sliced(-1, half, half)}));
  };
  d["SkipLayerNormalization"] = [](Operation& op) { return skip_norm(op, false); };
  d["SkipSimplifiedLayerNormalization"] = [](Operation& op) { return skip_norm(op, true); };
  d["GroupNorm"] = [](Operation& op) { return group_norm_of(op, op[0]); };
  d["SkipGroupNorm"] = [](Operation& op) {
    op.expect("channels_last", 1);
    const Value skip =
        op[3].rank() == 2 ? op[3].reshaped({op[3].dim(0), 1, 1, op[3].dim(1)}) : op[3];
    op.more = {add(plus_input(op, op[0], 4), skip)};
    return group_norm_of(op, op.more[0]);
  };
  for (const auto& [kind, define] : d) all["com.microsoft." + kind] = define;
}

HALYARD_DEFINITIONS(define_microsoft);

}  // namespace
}  // namespace halyard::graph::internal
