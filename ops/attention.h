// Attention: Vaswani et al., arXiv:1706.03762, with grouped heads (GQA, arXiv:2305.13245). A
// variant says which keys a query sees and what becomes of a score, and gets the built-in
// schedules.
#pragma once

#include "dsl/op.h"

namespace halyard {

struct Attention {
  // Takes a batch entry, a token, a head and an element of that head.
  using Heads = std::function<Element(const Expr&, const Expr&, const Expr&, const Expr&)>;
  // Where a score is. `head` is the query's.
  struct At {
    Expr batch, head, query, key;
  };

  Attention() = default;
  // Declares q[B, Sq, H, D], k[B, Sk, Hk, D], v[B, Sk, Hk, Dv] and y[B, Sq, H, Dv].
  explicit Attention(Op& op);

  // With this as `visible`, the last query sees all the keys, and each one before it sees one
  // fewer.
  static std::array<Expr, 2> causal(const Attention& a, const At& at) {
    return {0, at.query + 1 + (a.keys - a.queries)};
  }

  Heads q, k, v, y;
  Expr batch, queries, keys, heads, key_heads, depth, value_depth;

  // The first key that a query sees, and the one after its last. Blocks of keys outside are
  // skipped. By default it sees them all.
  std::function<std::array<Expr, 2>(const Attention&, const At&)> visible;
  // Changes a score, which is q.k / sqrt(D). A key whose score is -inf has no weight.
  std::function<Expr(const Expr& score, const At&)> score;

  // These two are for full control. One takes the place of `score`, and turns q.k into a logit in
  // powers of two. The other turns the state of reducers::softmax_base2() into y; by default, a
  // query that sees no key gives 0.
  std::function<Expr(const Expr& dot, const At&)> logit;
  std::function<Expr(const Element& state, const At&)> finish;
};

// A score as a logit in powers of two.
Expr to_logit(const Expr& score);

// Defines the stages of y = softmax(scores) @ v.
void attend(Op& op, const Attention& attention);

}  // namespace halyard
