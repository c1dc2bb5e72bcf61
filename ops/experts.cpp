// The products of a mixture of experts: Shazeer et al., arXiv:1701.06538. The tokens are grouped by
// expert, in tiles, as in MegaBlocks (arXiv:2211.15841).
#include "dsl/math.h"
#include "dsl/registry.h"
#include "ops/quantized.h"
#include "ops/search.h"

namespace halyard {
namespace {

constexpr int kRowsInTile = 64;

void apply_experts(Op& op, const Tensor& x, const TensorOptions& weight_options) {
  op.relax_order();
  auto weight = op.input("weight", "[E, N, K]", weight_options);
  auto ids = op.indices("ids", "[T, S]", {.below = "E"});
  auto y = op.output("y", "[T, S, N]");
  const Expr tokens = op.dim("T"), slots = op.dim("S"), experts = op.dim("E");
  op.require(op.dim("Sx") == 1 || op.dim("Sx") == slots,
             "x must have one row for each token, or one for each of its ids");
  // A pair is a token and one of its slots.
  const Expr pairs = op.dim("pairs", tokens * slots), tile_rows = clamp(pairs, 1, kRowsInTile);
  auto expert = op.loop("expert", experts), pair = op.loop("pair", pairs);

  auto named = op.stage("named");
  const auto [pair_token, pair_slot] = unflatten(pair, tokens, slots);
  named(pair) = ids(pair_token, pair_slot);
  RunningTotal naming(op.scope("naming"), expert, pairs,
                      [&](const Expr& e, const Expr& p) { return select(named(p) == e, 1, 0); });
  const Tensor counts = naming.totals(expert);
  const RaggedTiles ragged(op, experts, pairs, tile_rows, [&](const Expr& e) { return counts(e); });

  auto tile = op.loop("tile", ragged.tiles), row = op.loop("row", tile_rows),
       col = op.loop("col", "N");
  auto k = op.reduce("k", "K");
  const Expr chosen = ragged.segment(tile), count = ragged.count(tile);
  auto sources = op.stage("sources"), rows = op.stage("rows"), sum = op.stage("sum");
  sources(tile, row) = naming.first_above({tile, row}, chosen, ragged.first(tile) + row);
  const auto [token, slot] = unflatten(clamp(sources(tile, row), 0, pairs - 1), tokens, slots);
  rows(tile, row, k).until(row, count) = x(token, min(slot, op.dim("Sx") - 1), k);

  Expr of_expert = weight(chosen, col, k);
  if (!weight_options.encoding) {
    auto columns = op.stage("columns");
    columns(tile, col, k).until(tile, select(count > 0, ragged.tiles, 0)) = of_expert;
    of_expert = columns(tile, col, k);
  }
  sum(tile, row, col).until(row, count) += product(rows(tile, row, k), of_expert);
  y(token, slot, col).where(row < count) =
      select(ids(token, slot).in_range(), sum(tile, row, col), NAN);
}

void linear_experts(Op& op) {
  op.describe(
      "y[t, s] = weight[ids[t, s]] @ x[t, s], or @ x[t, 0] if x has one row for each token.\n"
      "An expert that no token names is not read, and the tokens that name one are multiplied by "
      "it together.");
  auto x = op.input("x", "[T, Sx, K]");
  apply_experts(op, x, {.type = op.type("Weight", {T, f16, bf16}, f32)});
}

void linear_experts_quantized(Op& op) {
  op.describe("linear_experts, with weights in one of GGUF's formats.");
  const Encoding format = format_param(op);
  arithmetic_param(op);
  apply_experts(op, op.input("x", "[T, Sx, K]"), {.constant = true, .encoding = format});
}

HALYARD_OPERATOR(linear_experts);
HALYARD_OPERATOR(linear_experts_quantized);

}  // namespace
}  // namespace halyard
