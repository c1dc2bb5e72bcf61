// Attention over a KV cache in pages: Kwon et al., arXiv:2309.06180.
#include <numbers>

#include "dsl/math.h"
#include "dsl/registry.h"
#include "ops/attention.h"
#include "ops/search.h"

namespace halyard {
namespace {

// With more queries than this for each sequence, or more heads for each key head, the queries are
// taken in tiles, as a prompt's are.
constexpr int kFewQueries = 8, kFewHeads = 16, kQueriesInTile = 96;

void attention_paged(Op& op) {
  op.describe(
      "attention for a batch of sequences of different lengths, whose keys and values are in the "
      "pages of a cache.\n"
      "Sequence b has the queries from q_start[b] up to q_start[b + 1], and kv_len[b] keys, which "
      "lie in the pages "
      "pages[b, 0], pages[b, 1] and so on. Later entries of that table are not read, and what lies "
      "past the length has no effect. "
      "cache_write fills a cache that is viewed as [P * page, Hk, D].\n"
      "With causal, a sequence's last query sees all of its keys, and each query before it one "
      "fewer. A head's sink is one more "
      "score in each softmax, which has no value. A query that sees no key gives zeros.");
  using At = Attention::At;
  auto q = op.input("q", "[T, H, D]");
  const Type cache = op.type("Cache", {T, f16, bf16}, f32);
  auto k = op.input("k_cache", "[P, page, Hk, D]", {.type = cache}),
       v = op.input("v_cache", "[P, page, Hk, Dv]", {.type = cache});
  auto pages = op.indices("pages", "[B, M]", {.below = "P"});
  const Expr tokens = op.dim("T"), sequences = op.dim("B"), page = op.dim("page"),
             most_keys = op.dim("Sk", op.dim("M") * page);
  auto kv_len = op.indices("kv_len", "[B]", {.below = most_keys + 1});
  op.limit_check(pages, kv_len, page);
  auto q_start = op.indices("q_start", "[B + 1]", {.below = tokens + 1, .offsets = true});
  auto sinks = op.input("sinks", "[H]", {.absent = -INFINITY});
  auto y = op.output("y", "[T, H, Dv]");
  auto scale = op.param("scale", rsqrt(Halide::cast<double>(max(op.dim("D"), 1))),
                        "of the scores; by default 1/sqrt(head size)");
  auto causal = op.param("causal", true, "whether a query sees no key after its own");
  auto window = op.param("window", 0, "if not 0, how many keys a query sees, its own included");
  auto softcap =
      op.param("softcap", 0.0, "if not 0, scores become softcap * tanh(score / softcap)");
  op.require(page > 0, "a page must have room for a key");
  op.require(window >= 0, "window must not be negative");
  op.require(window == 0 || causal, "window needs causal");
  op.require(softcap >= 0 && softcap <= 1e30f, "softcap must be from 0 to 1e30");

  // Each tile of one sequence's queries is an entry of attention's batch.
  Attention a;
  a.keys = most_keys, a.depth = op.dim("D"), a.value_depth = op.dim("Dv");
  a.heads = op.dim("H"), a.key_heads = op.dim("Hk");
  const Expr few = op.dim("few_tokens", min(tokens, sequences * kFewQueries));
  a.queries = op.dim("Sq", select(tokens == few && a.heads <= a.key_heads * kFewHeads, 1,
                                  min(tokens, kQueriesInTile)));
  op.require(a.heads == a.heads / max(a.key_heads, 1) * a.key_heads,
             "the heads of k_cache must divide the heads of q");
  const auto queries_of = [&](const Expr& b) { return q_start(b + 1) - q_start(b); };
  // The two counts are equal. But where a path takes Sq to be 1, its workspace for any shape then
  // covers the smaller shapes that take that path.
  const RaggedTiles tiles(op, sequences, select(a.queries == 1, few, tokens), a.queries,
                          queries_of);
  a.batch = tiles.tiles;

  auto sequence = op.loop("sequence", sequences), used = op.reduce("entry", "M");
  auto faults = op.stage("faults");
  faults(sequence).where(used < (kv_len(sequence) - 1) / page + 1) +=
      select(pages(sequence, used).in_range(), 0, 1);

  const auto token_of = [&](const Expr& tile, const Expr& query) {
    return clamp(q_start(tiles.segment(tile)) + tiles.first(tile) + query, 0, tokens - 1);
  };
  const Expr last_page = op.dim("P") - 1;
  auto of_tile = op.loop("batch", a.batch), of_key = op.loop("key", most_keys);
  auto page_of = op.stage("page_of"), offset_of = op.stage("offset_of");
  const auto [entry, offset] = unflatten(of_key, op.dim("M"), page);
  page_of(of_tile, of_key) = clamp(pages(tiles.segment(of_tile), entry), 0, last_page);
  offset_of(of_tile, of_key) = offset;
  const auto paged = [&](const Tensor& tensor) -> Attention::Heads {
    return [&](const Expr& tile, const Expr& key, const Expr& head, const Expr& i) {
      return tensor(known_below(page_of(tile, key), op.dim("P")),
                    known_below(offset_of(tile, key), page), head, i);
    };
  };
  a.k = paged(k), a.v = paged(v);
  a.q = [&](const Expr& tile, const Expr& query, const Expr& head, const Expr& i) {
    return q(token_of(tile, query), head, i);
  };
  a.y = [&](const Expr& tile, const Expr& query, const Expr& head, const Expr& i) {
    return y(token_of(tile, query), head, i).where(query < tiles.count(tile));
  };
  a.visible = [&](const Attention&, const At& at) {
    const Expr b = tiles.segment(at.batch), count = tiles.count(at.batch),
               keys = select(count > 0, kv_len(b), 0);
    const Expr after = keys - queries_of(b) + tiles.first(at.batch) + min(at.query + 1, count);
    // A query past the tile's last sees nothing. Both bounds still rise, so whole blocks are
    // skipped.
    const Expr unused = clamp(at.query + 1 - count, 0, 1) * max(keys, 0);
    return std::array{max(select(window > 0, max(after, window) - window, 0), unused),
                      select(causal, clamp(after, 0, keys), keys)};
  };
  a.logit = [&](const Expr& dot, const At&) {
    constexpr float kLog2e = std::numbers::log2e_v<float>;
    return branch(softcap == 0, dot * (scale * kLog2e),
                  hyperbolic_tangent(dot * (scale / softcap)) * (softcap * kLog2e));
  };
  a.finish = [&](const Element& state, const At& at) {
    const Expr sink = to_logit(sinks(at.head)), top = max(state[2], sink),
               kept = exp2_nonpositive(state[2] - top);
    const Expr mass =
        branch(sinks.present(), state[1] + exp2_nonpositive(sink - top) / kept, state[1]);
    const Expr b = tiles.segment(at.batch);
    return select(faults(b) > 0 || !kv_len(b).in_range(), NAN, state[1] == 0, 0, state[0] / mass);
  };
  attend(op, a);
}

HALYARD_OPERATOR(attention_paged);

}  // namespace
}  // namespace halyard
