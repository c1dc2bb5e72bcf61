#include "ops/rope.h"

#include <numbers>

#include "dsl/math.h"
#include "dsl/registry.h"

namespace halyard {

Expr rotate(const Expr& u, const Expr& v, const Expr& c, const Expr& s) {
  return gather(u * c - v * s, v * c + u * s);
}

namespace {

// Su et al., arXiv:2104.09864. Transformers' apply_rotary_pos_emb, in
// https://github.com/huggingface/transformers/blob/main/src/transformers/models/llama/modeling_llama.py
class Rope {
 public:
  explicit Rope(Op& op)
      : op_(op),
        interleaved_(op.variant("interleaved", false, "pairs are (2i, 2i + 1), not (i, i + R/2)")),
        inverse_(op.param("inverse", false, "turn backwards, which is the gradient")),
        heads{.inner_size = op.param("head_dim", 0, "if set, the last two axes arrive as one")} {
    op.types({f32, f16, bf16, f64});
  }

  // Declares the tables, and gives each token's angles as the stages `cosine` and `sine`.
  std::array<Tensor, 2> angles() {
    const Type table = op_.type("Table", {f32, T});
    auto cos = op_.input("cos", "[P, R/2]", {.type = table});
    auto sin = op_.input("sin", "[P, R/2]", {.type = table});
    auto positions = op_.indices("positions", "[B?, S]", {.below = "P", .optional = true});
    op_.require(op_.dim("R") <= op_.dim("D"), "cos and sin cover more elements than a head has");
    op_.require(positions.present() || op_.dim("S") <= op_.dim("P"),
                "without positions, cos and sin need a row for each token");
    auto [batch, token, pair] = op_.loops("batch", "token", "pair");

    auto cosine = op_.stage("cosine"), sine = op_.stage("sine");
    const Expr row = select(positions.present(), positions(batch, token), token);
    cosine(batch, token, pair) = cos(row, pair);
    sine(batch, token, pair) = sin(row, pair) * select(inverse_, -1, 1);
    return {cosine, sine};
  }

  void apply(const Tensor& y, const Tensor& x, const std::array<Tensor, 2>& angles) {
    auto [batch, token, head] = op_.loops("batch", "token", "head");
    auto pair = op_.loop("pair", "R/2");
    const Expr i = interleaved_ ? 2 * pair : Expr(pair),
               j = i + (interleaved_ ? 1 : op_.dim("R/2"));
    const Index rows = {batch, token, head}, angle = {batch, token, pair};
    y(rows, scatter(i, j)) = rotate(x(rows, i), x(rows, j), angles[0](angle), angles[1](angle));
  }

 private:
  Op& op_;
  bool interleaved_;
  Param inverse_;

 public:
  const TensorOptions heads;
};

void rope(Op& op) {
  op.describe(
      "Turns the first R elements of each head, in pairs, by the angles of its token's "
      "position.\n"
      "A pair (u, v) becomes (u c - v s, v c + u s). Pair i is the elements (i, i + R/2), or (2i, "
      "2i + 1) if interleaved; the other D - R are copied.\n"
      "A token's c and s are the row of the tables that positions names, or without it, the row "
      "of the token's own index. Positions of shape [S] or [1, S] serve every batch entry.");
  Rope rope(op);
  auto x = op.input("x", "[B?, S, H, D]", rope.heads);
  const auto angles = rope.angles();
  auto y = op.output("y", "[B?, S, H, D]", {.in_place = x});
  auto [batch, token, head] = op.loops("batch", "token", "head");
  auto col = op.loop("col", "D - R");

  rope.apply(op.stage("rotate", y), x, angles);
  const Expr past = op.dim("R") + col;
  op.stage("rest", y)(batch, token, head, past) = x(batch, token, head, past);
}

void rope_qk(Op& op) {
  op.describe("rope on the queries and the keys at once, in place.");
  Rope rope(op);
  auto q = op.inout("q", "[B?, S, Hq, D]", rope.heads),
       k = op.inout("k", "[B?, S, Hk, D]", rope.heads);
  const auto angles = rope.angles();

  rope.apply(q, q, angles);
  rope.apply(k, k, angles);
}

// Weinzaepfel et al., CroCo v2, arXiv:2211.10408, from the paper's formula. Each half of a head is
// Transformers' apply_rotary_pos_emb for one coordinate.
void rope_2d(Op& op) {
  op.describe(
      "Turns the first half of each head by its token's y, and the second by its x.\n"
      "With n = D/4, pair i of a half is (i, i + n), and its angle is fwd * position * "
      "base^(-i/n). Positions may be negative or large: angles are reduced in f64.");
  op.types({f32, f16, bf16, f64});
  auto base = op.param("base", 100.0, "pair i of n has the frequency base^(-i/n)");
  auto fwd = op.param("fwd", 1.0, "multiplies the angles; -1 is the gradient");
  auto x = op.input("x", "[B, N, H, D]"), positions = op.indices("positions", "[B, N, 2]");
  auto y = op.output("y", "[B, N, H, D]", {.in_place = x});
  op.require(op.dim("D") % 4 == 0, "the size of a head must be a multiple of 4");
  op.require(base > 0, "base must be positive");
  const Expr n = op.dim("D/4");
  auto [batch, token, head] = op.loops("batch", "token", "head");
  auto half = op.loop("half", 2), pair = op.loop("pair", n);

  // Whole turns are dropped in f64, so that a large position loses nothing.
  auto frequency = op.stage("frequency"), turns = op.stage("turns");
  auto cosine = op.stage("cosine"), sine = op.stage("sine");
  frequency(pair) =
      fwd.exact() * pow(base.exact(), -Halide::cast<double>(pair) / n) / Expr(2 * std::numbers::pi);
  const Expr angle = Halide::cast<double>(positions(batch, token, half)) * frequency(pair);
  const Index at = {batch, token, half, pair};
  turns(at) = cast(base.type(), angle - round(angle));
  cosine(at) = cos_turns(turns(at));
  sine(at) = sin_turns(turns(at));

  const Expr i = half * 2 * n + pair, j = i + n;
  const Index rows = {batch, token, head};
  op.stage("rotate", y)(rows, scatter(i, j)) = rotate(x(rows, i), x(rows, j), cosine(at), sine(at));
}

HALYARD_OPERATOR(rope);
HALYARD_OPERATOR(rope_qk);
HALYARD_OPERATOR(rope_2d);

}  // namespace
}  // namespace halyard
