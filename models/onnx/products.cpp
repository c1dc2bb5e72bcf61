// Products of matrices, and the operators of transformers, spelt out as PyTorch's exporter does.
#include <cmath>

#include "models/fusion/common.h"
#include "models/onnx/definitions.h"

namespace halyard::graph::internal {
namespace {

// Exporters leave small ones, such as positions by frequencies.
Value precompute_product(const Value& a, const Value& b, const Shape& shape) {
  const int64_t depth = a.size(-1);
  const DType wide = is_integer(a.dtype()) ? i64 : f64;
  Value total = constant(wide, shape, {0});
  for (int64_t k = 0; k < depth; ++k)
    total = add(total, mul(a.sliced(-1, k, 1).cast(wide), b.sliced(-2, k, 1).cast(wide)));
  return total.cast(a.dtype());
}

Value matmul(const Value& a, const Value& b) {
  expect_one_type({a, b});
  if (a.size(-1) != b.size(b.rank() == 1 ? 0 : -2))
    fail("{} cannot be multiplied by {}", to_text(a.shape()), to_text(b.shape()));
  if (a.rank() == 1 || b.rank() == 1) {
    const Value y = b.rank() == 1 ? matmul(a, unsqueezed(b, 1)) : matmul(unsqueezed(a, 0), b);
    Shape shape = y.shape();
    shape.erase(shape.end() - (b.rank() == 1 ? 1 : 2));
    return y.reshaped(shape);
  }
  const Shape left = a.shape(), right = b.shape();
  Shape shape = broadcast_shape({left.begin(), left.end() - 2}, {right.begin(), right.end() - 2});
  shape.insert(shape.end(), {a.size(-2), b.size(-1)});
  const double work =
      (static_cast<double>(count_of(shape)) + 256) * static_cast<double>(a.size(-1));
  if (work <= 0x1p26 && (a.size(-1) == 0 || can_precompute({a, b}, 0)))
    return precompute_product(a, b, shape);
  expect_real(a);
  return add_node({"MatMul", a.dtype(), shape, {a, b}});
}

Value gemm(Operation& op) {
  expect_real(op[0]);
  const auto matrix = [&](size_t i, const char* name, const char* flag) {
    expect_rank(name, op[i], 2, 2);
    return op.integer(flag, 0) != 0 ? op[i].moved(0, 1) : op[i];
  };
  const Value a = matrix(0, "A", "transA"), b = matrix(1, "B", "transB");
  const double alpha = op.real("alpha", 1), beta = op.real("beta", 1);
  std::optional<Value> c;
  if (op.has(2))
    expect_one_type({a, op[2]}), c = unbroadcast(op[2].broadcast({a.size(0), b.size(1)}));
  // Then even a NaN in C has no effect.
  if (beta == 0) c.reset();
  // `linear` adds a bias for each column before it rounds. Anything else takes several kernels.
  const bool is_linear =
      alpha == 1 &&
      (!c || (beta == 1 && c->size(0) == 1 && is_weight(b) && !can_precompute({a, b}, 0)));
  const auto operand = [&](const Value& x) { return is_linear ? x : widened(x); };
  expect_one_type({a, b});
  const Value y = mul(matmul(operand(a), operand(b)), alpha);
  return (c ? add(y, mul(operand(*c), beta)) : y).cast(a.dtype());
}

// As [B, H, S, D], from that or from [B, S, H * D].
Value by_head(Operation& op, size_t input, const char* count) {
  const Value x = op[input];
  expect_rank(fmt::format("input {}", input), x, 3, 4);
  if (x.rank() == 4) return op.ignore(count), x;
  const int64_t heads = op.integer(count);
  return x.reshaped({x.size(0), x.size(1), heads, x.size(2) / std::max<int64_t>(heads, 1)})
      .moved(2, 1);
}

Value as_given(const Value& y, const Value& x) {
  return x.rank() == 4 ? y : flattened(y.moved(1, 2), 2);
}

// What attn_mask adds to scores of this shape.
Value bias_from_mask(Operation& op, DType dtype, const Shape& scores) {
  const auto number = [&](double n) { return constant(dtype, {}, {n}); };
  const bool selects = is_integer(op[3].dtype()) && !is_whole_type(op.type(3));
  Value bias = selects                     ? compute("Where", {op[3], number(0), number(-INFINITY)})
               : is_integer(op[3].dtype()) ? op[3].cast(dtype)
                                           : op[3];
  // From version 24 on, a mask hides the keys past its end, even where it could be broadcast.
  if (op.opset >= 24 && bias.rank() > 0 && bias.size(-1) < scores.back()) {
    Shape rest = bias.shape();
    rest.back() = scores.back() - rest.back();
    bias = compute("Concat", {bias, number(-INFINITY).broadcast(rest)}, {{"axis", -1}});
  }
  bias.broadcast(scores);
  return bias;
}

// A query that the bias leaves no key gives zeros, whatever its scores.
Value zero_where_all_masked(const Value& y, const Value& bias) {
  const Value rows = bias.rank() > 0 ? unbroadcast(bias) : unsqueezed(bias, 0);
  const Value seen = compute("Not", {compute("Equal", {rows, number_like(bias, -INFINITY)})});
  const Value count = compute("ReduceSum", {seen.cast(f32)}, {{"axes", -1}});
  const Value is_empty = compute("Equal", {count, number_like(count, 0)});
  return is_empty.uniform() == 0 ? y : compute("Where", {is_empty, number_like(y, 0), y});
}

Value attention(Operation& op) {
  op.ignore("softmax_precision"), op.ignore("qk_matmul_output_mode");
  const Value q = by_head(op, 0, "q_num_heads");
  Value k = by_head(op, 1, "kv_num_heads"), v = by_head(op, 2, "kv_num_heads");
  expect_real(q);
  const int64_t past = op.has(4) ? op[4].size(2) : 0,
                group = q.size(1) / std::max<int64_t>(k.size(1), 1);
  if (op.has(4))
    k = compute("Concat", {op[4], k}, {{"axis", 2}}),
    v = compute("Concat", {op[5], v}, {{"axis", 2}});
  op.more = {k, v};

  const double scale = op.real("scale", 1 / std::sqrt(q.size(3))), cap = op.real("softcap", 0);
  Value scores = mul(matmul(q, repeated(k, 1, group, true).moved(2, 3)), scale);
  if (cap > 0)
    scores =
        mul(compute("Tanh", {compute("Div", {scores, number_like(q, cap)})}), number_like(q, cap));
  std::optional<Value> bias;
  if (op.has(3)) bias = bias_from_mask(op, q.dtype(), scores.shape());
  if (op.integer("is_causal", 0) != 0) {
    const Value causal = compute("Where", {lower_triangle(q.size(2), k.size(2), past),
                                           number_like(q, 0), number_like(q, -INFINITY)});
    bias = bias ? add(*bias, causal) : causal;
  }
  const Value weights = compute("Softmax", {bias ? add(scores, *bias) : scores});
  const Value y = matmul(weights, repeated(v, 1, group, true));
  return as_given(op.has(3) ? zero_where_all_masked(y, *bias) : y, op[0]);
}

Value rotary(Operation& op) {
  const Value all = by_head(op, 0, "num_heads");
  const int64_t given = op.integer("rotary_embedding_dim", 0),
                size = given != 0 ? given : all.size(3);
  const bool interleaved = op.integer("interleaved", 0) != 0;
  // A pair lies along the last axis.
  const auto paired = [&](const Value& x) {
    return interleaved ? x.reshaped({x.size(0), x.size(1), x.size(2), size / 2, 2}) : x;
  };
  const auto table = [&](size_t input) {
    const Value rows = op.has(3) ? compute("Gather", {op[input], op[3]}) : op[input];
    expect_rank("a table of angles", rows, 3, 3);
    return paired(repeated(unsqueezed(rows, 1), 3, 2, interleaved));
  };
  const Value x = paired(all.sliced(3, 0, size));
  const int64_t half = x.size(-1) / 2;
  const Value turned =
      compute("Concat", {compute("Neg", {x.sliced(-1, half, half)}), x.sliced(-1, 0, half)},
              {{"axis", -1}});
  const Value y = flattened(add(mul(x, table(1)), mul(turned, table(2))), 3);
  return as_given(compute("Concat", {y, all.sliced(3, size, all.size(3) - size)}, {{"axis", 3}}),
                  op[0]);
}

void define_products(Definitions& d) {
  d["MatMul"] = [](Operation& op) { return wrapped(matmul(op[0], op[1]), op.type(0)); };
  d.insert({{"Gemm", gemm}, {"Attention", attention}, {"RotaryEmbedding", rotary}});
}

HALYARD_DEFINITIONS(define_products);

}  // namespace
}  // namespace halyard::graph::internal
