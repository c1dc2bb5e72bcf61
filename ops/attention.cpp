#include "ops/attention.h"

#include <numbers>

#include "dsl/math.h"

namespace halyard {
namespace {

Expr logit_of(const Attention& a, const Expr& dot, const Attention::At& at) {
  if (a.logit) return a.logit(dot, at);
  const Expr scale = rsqrt(Halide::cast<float>(max(a.depth, 1)));
  return a.score ? to_logit(a.score(dot * scale, at))
                 : dot * (scale * std::numbers::log2e_v<float>);
}

}  // namespace

void attend(Op& op, const Attention& a) {
  op.relax_order();
  // The rows of a key head are its queries, each for all the heads that share it.
  const Expr group = op.dim("group", a.heads / max(a.key_heads, 1));
  auto batch = op.loop("batch", a.batch), head = op.loop("head", a.key_heads);
  auto row = op.loop("row", op.dim("head_rows", a.queries * group));
  auto key = op.reduce("key", a.keys), k = op.reduce("k", a.depth),
       col = op.loop("col", a.value_depth);
  const auto [query, member] = unflatten(row, a.queries, group);
  const Attention::At at{batch, clamp(head * group + member, 0, a.heads - 1), query, key};
  const Index own = {batch, head};

  auto first = op.stage("first"), last = op.stage("last");
  const std::array visible = a.visible ? a.visible(a, at) : std::array<Expr, 2>{0, a.keys};
  first(own, row) = visible[0];
  last(own, row) = visible[1];

  auto queries = op.stage("queries"), keys = op.stage("keys"), values = op.stage("values");
  queries(own, row, k) = a.q(batch, query, at.head, k);
  keys(own, key, k) = a.k(batch, key, head, k);
  values(own, key, col) = a.v(batch, key, head, col);

  auto scores = op.stage("scores"), logits = op.stage("logits"), state = op.stage("state");
  scores(own, key, row) += product(keys(own, key, k), queries(own, row, k));
  logits(own, key, row) = logit_of(a, scores(own, key, row), at);
  state(own, col, row)
      .between(key, first(own, row), last(own, row))
      .reduce(reducers::softmax_base2(), {logits(own, key, row), values(own, key, col)});

  const Element total = state(own, col, row);
  a.y(batch, query, at.head, col) =
      a.finish ? a.finish(total, at) : select(total[1] == 0, 0, total.result());
}

Attention::Attention(Op& op) {
  const auto heads_of = [](const Tensor& tensor) -> Heads {
    return [=](const auto&... index) { return tensor(index...); };
  };
  q = heads_of(op.input("q", "[B, Sq, H, D]"));
  k = heads_of(op.input("k", "[B, Sk, Hk, D]"));
  v = heads_of(op.input("v", "[B, Sk, Hk, Dv]"));
  y = heads_of(op.output("y", "[B, Sq, H, Dv]"));
  batch = op.dim("B"), queries = op.dim("Sq"), keys = op.dim("Sk");
  heads = op.dim("H"), key_heads = op.dim("Hk"), depth = op.dim("D"), value_depth = op.dim("Dv");
  op.require(heads == heads / max(key_heads, 1) * key_heads,
             "the heads of k must divide the heads of q");
}

// Past 2^30, the next float down has no weight in any base. So the scaling stops there, and the
// lowest float, which is a common mask, does not overflow.
Expr to_logit(const Expr& score) {
  return multiply_add(clamp(score, -0x1p30f, 0x1p30f), std::numbers::log2e_v<float> - 1, score);
}

}  // namespace halyard
