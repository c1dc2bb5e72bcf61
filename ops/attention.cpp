// Attention: Vaswani et al., arXiv:1706.03762, with grouped heads (arXiv:2305.13245), in blocks as
// FlashAttention has it (arXiv:2205.14135).
// https://pytorch.org/docs/stable/generated/torch.nn.functional.scaled_dot_product_attention.html
#include <cfloat>
#include <numbers>

#include "dsl/math.h"
#include "dsl/op.h"
#include "dsl/registry.h"

namespace halyard {
namespace {

// Scores are in powers of two.
constexpr float kLog2e = std::numbers::log2e_v<float>;
// A weight below 2^-126 is lost beside the largest, and would only slow the products down.
constexpr Underflow kFlush = Underflow::to_zero;
// With no more rows than this for a key head, threads share the keys instead of the rows.
constexpr int kFewRows = 16;
constexpr int kMostParts = 64, kLeastKeysInPart = 256;

// Takes a batch entry, a token, a head and an element of that.
using Heads = std::function<Element(const Expr&, const Expr&, const Expr&, const Expr&)>;

struct Operands {
  Heads q, k, v, y;
  Expr batch, queries, keys, heads, key_heads, depth, value_depth;
  Tensor bias, output;
  std::optional<Tensor> kv_len;
};

struct Options {
  Options(Op& op, const Expr& depth)
      : scale(op.param("scale", rsqrt(Halide::cast<double>(max(depth, 1))),
                       "of the scores; by default 1/sqrt(head size)")),
        causal(op.choice("causal", {"none", "top_left", "bottom_right"},
                         "the corner that the mask's diagonal starts at")),
        window(op.param("window", 0, "if not 0, how many keys a query sees, its own included")),
        softcap(
            op.param("softcap", 0.0, "if not 0, scores become softcap * tanh(score / softcap)")) {
    op.require(window >= 0, "window must not be negative");
    op.require(window == 0 || !causal.is("none"), "window needs causal");
    op.require(softcap >= 0 && softcap <= 1e30f, "softcap must be from 0 to 1e30");
  }

  // The first key that a query sees, and the one after its last.
  std::array<Expr, 2> visible(const Expr& query, const Expr& queries, const Expr& length) const {
    const Expr after = query + 1 + select(causal.is("bottom_right"), length - queries, 0);
    return {select(window > 0, max(after, window) - window, 0),
            select(causal.is("none"), length, clamp(after, 0, length))};
  }

  // A score is `unit` times this.
  Expr capped(const Expr& dot) const {
    return branch(softcap > 0, hyperbolic_tangent(dot * (scale / softcap)), dot);
  }
  Expr unit() const { return select(softcap > 0, softcap, scale); }

  Param scale, causal, window, softcap;
};

// A bias or a mask is read across its rows, so its last axis may as well have any stride.
TensorOptions by_score(double absent, bool after_params = false) {
  return {.absent = absent,
          .broadcast = true,
          .innermost = Innermost::any,
          .after_params = after_params};
}

// What it takes to give the results of a graph that spells attention out.
struct Masking {
  Masking(Op& op, const std::string& scores)
      : mask(op.input("mask", scores, by_score(1, true))),
        read_hidden(
            op.indices("read_hidden", "[B]", {.below = 2, .optional = true, .after_params = true})),
        value(op.param("mask_value", Expr(-INFINITY), "for a masked score; by default -inf")),
        mode(op.choice("mask_mode", {"replace", "add"}, "what mask_value does to such a score")),
        softmax(op.choice("softmax", {"safe", "plain", "nan_to_zero"},
                          "the weights of a query that sees no key, or that has a score of NaN")) {}

  Expr masked(const Expr& score) const { return select(mode.is("add"), score, 0) + value; }

  Tensor mask, read_hidden;
  Param value, mode, softmax;
};

// In powers of two. Past 2^30, the next float down has no weight in any base, so scaling stops
// there and the lowest float, which is a common mask, does not overflow.
Expr to_logit(const Expr& score) {
  return multiply_add(clamp(score, -0x1p30f, 0x1p30f), kLog2e - 1, score);
}

// With nan_to_zero, a logit that would make NaN of its row's weights becomes this. The weights stay
// finite, and the row is known by its top.
constexpr float kSpoilt = FLT_MAX;

Expr without_nan(const Expr& logit) { return select(logit < kSpoilt, logit, kSpoilt); }

// A softmax over some keys is a weighted sum of their values, the sum of the weights, and the whole
// number that was taken from each logit to keep the weights small. Two such add up exactly.
const Index kNoKeys = {0.0f, 0.0f, -FLT_MAX};

Index merge(const Index& a, const Index& b) {
  const Expr top = select(a[2] < b[2], b[2], a[2]);
  const Expr of_a = exp2_whole(a[2] - top, kFlush), of_b = exp2_whole(b[2] - top, kFlush);
  return {multiply_add(a[0], of_a, b[0] * of_b), multiply_add(a[1], of_a, b[1] * of_b), top};
}

Expr divide_up(const Expr& n, const Expr& size) { return (n + (size - 1)) / size; }

void attend(Op& op, const Operands& in, const Options& options, const Masking& masking) {
  op.relax_order();
  // The rows of a key head are its queries, each for all the heads that share it.
  const Expr group = op.dim("group", in.heads / max(in.key_heads, 1));
  const Expr all_rows = op.dim("head_rows", in.queries * group);
  const std::string path =
      op.path({{"one_row", all_rows <= 1}, {"few_rows", all_rows <= kFewRows}, {"many_rows"}});
  const bool split = path != "many_rows";
  const Expr rows = split ? min(all_rows, path == "one_row" ? 1 : kFewRows) : all_rows;
  const int tile_rows = op.size("rows", split ? 4 : 32), block_keys = op.size("keys", 32);
  // The softmax takes keys in whole runs, so that a vector of them needs no tests.
  const int run_keys = op.size("run", 1);
  // Each panel of a tile's rows stops at the last key that it sees.
  const int panel_rows = std::min(op.size("panel", 1024), tile_rows);
  // A matrix unit takes the weights in a 16-bit T, and then a rough exponential will do.
  const bool rounds = op.size("weight_bits", 32) < 32;
  const Expr parts = split ? min(divide_up(in.keys, kLeastKeysInPart), kMostParts) : 1;

  auto batch = op.loop("batch", in.batch), head = op.loop("head", in.key_heads);
  auto tile = op.loop("tile", divide_up(rows, tile_rows)), row = op.loop("row", tile_rows);
  auto [part, block, key, k] = op.loops("part", "block", "key", "k");
  auto col = op.loop("col", in.value_depth);
  const Index of_tile = {batch, head, tile};
  const Index of_part = split ? Index{batch, head, tile, part} : of_tile;

  // The last tile is filled up with copies of the last row.
  const auto [query, member] = unflatten(min(tile * tile_rows + row, rows - 1), in.queries, group);
  const Expr query_head = clamp(head * group + member, 0, in.heads - 1);
  const Expr length =
      in.kv_len ? select(in.kv_len->present(), (*in.kv_len)(batch), in.keys) : in.keys;

  // Blocks cover just the keys that a row of the tile sees, so no other is ever read.
  auto first = op.stage("first"), last = op.stage("last");
  const std::array visible = options.visible(query, in.queries, length);
  const Expr reads_all = masking.read_hidden(batch) != 0;
  first(of_tile, row) = select(reads_all, -1, visible[0]);  // which the inner loops tell it by
  last(of_tile, row) = select(reads_all, length, visible[1]);
  const Expr tile_begin = max(first(of_tile, 0), 0), end = last(of_tile, tile_rows - 1);
  const Expr tile_blocks = divide_up(end - tile_begin, block_keys);
  const Expr part_blocks = divide_up(divide_up(in.keys, block_keys), max(parts, 1));
  const Expr blocks_before = split ? part * part_blocks : 0;
  const Expr begin = tile_begin + (blocks_before + block) * block_keys;
  const Expr token =
      Halide::Internal::promise_clamped(min(begin + key, max(end - 1, 0)), 0, in.keys - 1);

  auto queries = op.stage("queries"), keys = op.stage("keys"), values = op.stage("values");
  const Expr rows_left = rows - tile * tile_rows;
  queries(of_tile, row, k).until(row, rows_left) = in.q(batch, query, query_head, k);
  keys(of_part, block, key, k).until(key, end - begin) = in.k(batch, token, head, k);
  values(of_part, block, key, col).until(key, end - begin) = in.v(batch, token, head, col);

  // One block.
  auto each_k = op.reduce("k", in.depth), each_key = op.reduce("key", block_keys);
  const Expr panel = panel_rows < tile_rows ? row / panel_rows * panel_rows : 0;
  const Expr panel_last = min(panel + (panel_rows - 1), tile_rows - 1);
  const Expr seen = last(of_tile, panel_last) - begin;
  const Expr runs_end = divide_up(seen, run_keys) * run_keys;
  const Expr in_runs = each_key / run_keys * run_keys < seen;
  auto scores = op.stage("scores"), logits = op.stage("logits"), peak = op.stage("peak");
  auto top = op.stage("top"), weights = op.stage("weights"), mass = op.stage("mass");
  auto weighted = op.stage("weighted");
  scores(of_part, block, key, row) +=
      product(keys(of_part, block, key, each_k), queries(of_tile, row, each_k));
  const Expr score = scores(of_part, block, key, row), position = begin + key;
  // Most runs of keys are seen by all the rows, and then there is only the scale to apply.
  const Expr run = begin + key / run_keys * run_keys;
  const Expr has_mask = masking.mask.present() || first(of_tile, panel_last) < 0;
  const Expr adjusted = in.bias.present() || has_mask;
  // Without its sign, a first key of -1 is past every run.
  const Expr plain =
      (options.softcap == 0 && !in.bias.present() && !masking.mask.present()) &&
      Halide::cast<uint32_t>(first(of_tile, panel_last)) <= Halide::cast<uint32_t>(run) &&
      run + run_keys <= last(of_tile, panel);
  const Expr capped = options.capped(score);
  const Expr biased = capped * options.unit() + in.bias(batch, query_head, query, token);
  const Expr is_masked = masking.mask(batch, query_head, query, token) == 0 ||
                         position < visible[0] || position >= visible[1];
  const Expr logit = select(
      first(of_tile, row) <= position && position < last(of_tile, row),
      branch(adjusted,
             to_logit(branch(has_mask, select(is_masked, masking.masked(biased), biased), biased)),
             capped * (options.unit() * kLog2e)),
      -INFINITY);
  const Expr zeroes_nan = masking.softmax.is("nan_to_zero"),
             scaled = score * (options.scale * kLog2e);
  const Expr any_logit =
      branch(zeroes_nan,
             select(logit == kSpoilt, std::nextafter(kSpoilt, 0.0f), without_nan(logit)), logit);
  logits(of_part, block, key, row).until(key, runs_end) =
      split ? any_logit
            : branch(plain && !zeroes_nan, scaled, branch(plain, without_nan(scaled), any_logit));
  peak(of_part, block, row).where(in_runs).maximize(logits(of_part, block, each_key, row));
  top(of_part, block, row) =
      select(peak(of_part, block, row) < -FLT_MAX, -FLT_MAX, ceil(peak(of_part, block, row)));
  const Expr below = logits(of_part, block, key, row) - top(of_part, block, row);
  weights(of_part, block, key, row).until(key, runs_end) =
      rounds ? in.output.rounded(rough_exp2_nonpositive(below, kFlush))
             : exp2_nonpositive(below, kFlush);
  mass(of_part, block, row).where(in_runs) += weights(of_part, block, each_key, row);
  weighted(of_part, block, col, row).where(each_key < seen) +=
      product(values(of_part, block, each_key, col), weights(of_part, block, each_key, row));

  // All the blocks of a part, and then all the parts.
  auto each_block = op.reduce("block", part_blocks);
  auto state = op.stage("state");
  state(of_part, col, row)
      .until(row, rows_left)
      .where(each_block < tile_blocks - blocks_before)
      .fold(kNoKeys, [&](const Index& so_far) {
        return merge(so_far, {weighted(of_part, each_block, col, row),
                              mass(of_part, each_block, row), top(of_part, each_block, row)});
      });
  if (split) {
    auto each_part = op.reduce("part", parts);
    const Element one = state(of_tile, each_part, col, row);
    state = op.stage("merged");
    state(of_tile, col, row)
        .where(each_part * part_blocks < tile_blocks)
        .fold(kNoKeys,
              [&](const Index& so_far) { return merge(so_far, {one[0], one[1], one[2]}); });
  }
  const Element total = state(of_tile, col, row);
  const Expr sees_none = total[1] < 0.25f;  // the top key weighs more
  // Weights of zero still make NaN of a value that is not finite.
  Expr result =
      select(masking.softmax.is("safe") && sees_none, 0,
             zeroes_nan && (sees_none || total[2] == kSpoilt), total[0] * 0, total[0] / total[1]);
  result = select(masking.read_hidden(batch).in_range(), result, NAN);
  if (in.kv_len) result = select((*in.kv_len)(batch).in_range(), result, NAN);
  in.y(batch, query, query_head, col).where(tile * tile_rows + row < rows) = result;
}

Heads heads_of(const Tensor& tensor) {
  return [=](const auto&... index) { return tensor(index...); };
}

void attention(Op& op) {
  op.describe(
      "y = softmax(scale * q @ k.T + bias) @ v, for each head. A query that sees no key gives "
      "zeros.\n"
      "A score is scale * q.k; then softcap * tanh(score / softcap), if that is set; and then "
      "bias is added, which masks with -inf. Where mask is 0, mask_value then replaces the "
      "score, or with mask_mode=add is added to it. Each key head serves H/Hk adjacent query "
      "heads.\n"
      "With causal=top_left, query i sees the keys up to i. With bottom_right, as a KV cache "
      "needs, it sees those up to i + Sk - Sq. kv_len gives each batch entry a length from 0 to "
      "Sk, which replaces Sk in the masks. It is read on the device, so one captured graph serves "
      "a cache as it grows.\n"
      "A key that causal, window or kv_len hides from every query is never read, and most queries "
      "skip the others that they do not see. For a batch entry whose read_hidden is 1, causal and "
      "window skip nothing and act as mask does, so a NaN in any value reaches every query, as it "
      "does in the formula.\n"
      "With softmax=plain, a query that sees no key gives NaN. With nan_to_zero, weights that "
      "would be NaN, for that or any other reason, are 0.\n"
      "With up to 16 rows for a key head (Sq * H/Hk), the threads share the keys, in up to 64 "
      "parts of 256 or more. With more rows, in bf16 on a CPU's matrix unit, the softmax's "
      "weights are rounded to bf16. Scratch memory does not grow with Sq * Sk.");
  auto q = op.input("q", "[B, Sq, H, D]"), k = op.input("k", "[B, Sk, Hk, D]");
  auto v = op.input("v", "[B, Sk, Hk, Dv]"), bias = op.input("bias", "[B, H, Sq, Sk]", by_score(0));
  auto kv_len = op.indices("kv_len", "[B]", {.below = "Sk + 1", .optional = true});
  auto y = op.output("y", "[B, Sq, H, Dv]");
  const Options options(op, op.dim("D"));
  const Masking masking(op, "[B, H, Sq, Sk]");
  op.require(op.dim("H") == op.dim("H") / max(op.dim("Hk"), 1) * op.dim("Hk"),
             "the heads of k must divide the heads of q");

  attend(op,
         {heads_of(q), heads_of(k), heads_of(v), heads_of(y), op.dim("B"), op.dim("Sq"),
          op.dim("Sk"), op.dim("H"), op.dim("Hk"), op.dim("D"), op.dim("Dv"), bias, y, kv_len},
         options, masking);
}

// The two ways in which one projection gives q, k and v.
void attention_stacked(Op& op) {
  op.describe(
      "attention, of the q, k and v that lie side by side in the last axis of qkv.\n"
      "With BS3NH, that axis holds every head's q, then every k, then every v. With SBN3H, it "
      "holds one head's q, k and v.");
  const bool by_head = op.variant("layout", {"BS3NH", "SBN3H"},
                                  "whether a head's q, k and v are apart, or together") == "SBN3H";
  auto size = op.param("head_dim", required, "the size of a head of q and of k");
  auto count = op.param("num_heads", 0, "for BS3NH; SBN3H has it in its shape");
  auto qkv = op.input(
      "qkv", by_head ? "[S, B, N, 2 * head_dim + Hv]" : "[B, S, num_heads * (2 * head_dim + Hv)]");
  const char* scores = by_head ? "[B, N, S, S]" : "[B, num_heads, S, S]";
  auto bias = op.input("bias", scores, by_score(0));
  auto y = op.output("y", by_head ? "[S, B, N, Hv]" : "[B, S, num_heads, Hv]");
  const Options options(op, size);
  const Masking masking(op, scores);
  const Expr heads = by_head ? op.dim("N") : count, depth = max(size, 0),
             value_depth = op.dim("Hv");
  op.require(size > 0 && value_depth >= 0, "head_dim must be positive, and leave room for v");
  op.require(by_head ? count == 0 || count == heads : count > 0,
             "num_heads must be the number of heads");

  const auto view = [&](int which, const Expr& width) -> Heads {
    return [=](const Expr& b, const Expr& s, const Expr& h, const Expr& i) {
      return by_head ? qkv(s, b, h, which * depth + i)
                     : qkv(b, s, which * heads * depth + h * max(width, 0) + i);
    };
  };
  const Heads result = [=](const Expr& b, const Expr& s, const Expr& h, const Expr& i) {
    return by_head ? y(s, b, h, i) : y(b, s, h, i);
  };
  attend(op,
         {view(0, depth),
          view(1, depth),
          view(2, value_depth),
          result,
          op.dim("B"),
          op.dim("S"),
          op.dim("S"),
          heads,
          heads,
          depth,
          value_depth,
          bias,
          y,
          {}},
         options, masking);
}

HALYARD_OPERATOR(attention);
HALYARD_OPERATOR(attention_stacked);

}  // namespace
}  // namespace halyard
