// Choosing among a row's largest values.
#include <numbers>

#include "dsl/math.h"
#include "dsl/registry.h"
#include "ops/search.h"

namespace halyard {
namespace {

using Halide::cast;
using Halide::reinterpret;

// A uint32 that orders as the value does. Every NaN is the largest, and the two zeros are equal.
Expr ordered_bits(const Expr& x) {
  const Expr bits = reinterpret<uint32_t>(x), sign = Expr(0x80000000U);
  return select(is_nan(x), Expr(0xffffffffU), x < 0, ~bits, bits | sign);
}

Expr one_if(const Expr& condition) { return select(condition, 1, 0); }

// The positions of a row's k largest keys, in the order of the row.
Tensor top_positions(Op& op, const Loop& row, const RowValues& key, const Expr& k) {
  const Expr length = op.dim("N");
  const Tensor largest = largest_keys(op, row, length, key);
  const Selected last = kth_largest(op.scope("select"), row, length, key, largest, k);
  const RowValues reaches = [&](const Expr&, const Expr& block) {
    return largest(row, block) >= last.key;
  };

  RunningTotal ties(
      op.scope("ties"), row, length,
      [&](const Expr&, const Expr& i) { return one_if(key(row, i) == last.key); }, reaches);
  const Expr last_tie = ties.first_above({row}, row, k - 1 - last.above);
  RunningTotal kept(
      op.scope("kept"), row, length,
      [&](const Expr&, const Expr& i) {
        return one_if(key(row, i) > last.key || (key(row, i) == last.key && i <= last_tie));
      },
      reaches);
  const Loop item = op.loop("item", k);
  Tensor positions = op.stage("positions");
  positions(row, item) = kept.first_above({row, item}, row, item);
  return positions;
}

constexpr int kMostRounds = 8;

// The position of a row's largest key, or for `item` from 1 on, of the largest that is left. Each
// takes two passes over the row.
Expr position_by_rounds(Op& op, const Loop& row, const RowValues& key, const Expr& k,
                        const Loop& item) {
  const Expr length = op.dim("N");
  const Loop col = op.loop("col", length), i = op.reduce("col", length);
  Tensor keys = op.stage("keys");
  keys(row, col) = key(row, col);
  Expr is_left = cast<bool>(1), position = 0;
  for (int round = 0; round < kMostRounds; ++round) {
    Tensor top = op.stage("top" + std::to_string(round)),
           place = op.stage("place" + std::to_string(round));
    const Expr is_wanted = as_bound(round < k);
    top(row).where(is_wanted).maximize(select(is_left, keys(row, i), 0));
    place(row).where(is_wanted).minimize(select(is_left && keys(row, i) == top(row), i, length));
    is_left = keys(row, i) < top(row) || (keys(row, i) == top(row) && i > place(row));
    position = select(item == round, place(row), position);
  }
  return clamp(position, 0, length - 1);
}

// https://pytorch.org/docs/stable/generated/torch.topk.html
void topk(Op& op) {
  op.describe(
      "The k largest values along the last axis, from the largest down, and their positions.\n"
      "Of equal values the lower position is first, and NaN is the largest. The time grows with N "
      "+ k * k.");
  auto k = op.param("k", required, "how many values");
  auto x = op.input("x", "[..., N]");
  op.require(0 <= k && k <= op.dim("N"), "k must be from 0 to the length of x's last axis");
  auto values = op.output("values", "[..., k]"),
       indices = op.output("indices", "[..., k]", {.type = i64});
  const Expr length = op.dim("N");
  const std::string path = op.path({{"few", k <= kMostRounds && length > 32 && length <= 4096},
                                    {"short", length <= 256 || (length <= 512 && k >= 16)},
                                    {"long"}});
  auto row = op.loop("row");
  const RowValues key = [&](const Expr& r, const Expr& i) { return ordered_bits(x(r, i)); };
  if (path == "few") {
    const Loop item = op.loop("item", k);
    const Expr position = position_by_rounds(op, row, key, k, item);
    values(row, item) = x(row, position);
    indices(row, item) = position;
    return;
  }

  // Each candidate's place is the number of those that go before it. A short row is all candidates.
  const bool is_short = path == "short";
  auto item = op.loop("item", is_short ? length : k),
       other = op.reduce("other", is_short ? length : k);
  const Expr position =
      is_short ? item : clamp(top_positions(op, row, key, k)(row, item), 0, length - 1);
  auto keys = op.stage("keys"), rank = op.stage("rank");
  keys(row, item) = key(row, position);
  rank(row, item) += one_if(keys(row, other) > keys(row, item) ||
                            (keys(row, other) == keys(row, item) && other < item));
  const Expr place = clamp(rank(row, item), 0, k - 1), is_kept = rank(row, item) < k;
  values(row, place).where(is_kept) = x(row, position);
  indices(row, place).where(is_kept) = position;
}

// Top-k is from Fan et al., arXiv:1805.04833; top-p from Holtzman et al., arXiv:1904.09751; and
// min-p from Nguyen et al., arXiv:2407.01082. Each filter leaves the weights above a threshold.
void sample(Op& op) {
  op.describe(
      "Draws a token from softmax(logits / temperature), after the filters top_k, top_p and min_p, "
      "in that order.\n"
      "It is the first position at which the probabilities that are left add up to more than "
      "`uniform`, which is in [0, 1). "
      "As in Transformers, top_k keeps every token that ties with the last, and top_p keeps the "
      "later ones of a tie. "
      "A token whose logit is -inf is never drawn. If temperature is 0, or the largest logit is "
      "not finite, the result is argmax's.");
  auto logits = op.input("logits", "[..., V]"),
       uniform = op.input("uniform", "[...]", {.type = f32});
  auto y = op.output("y", "[...]", {.type = i64});
  auto temperature = op.param("temperature", 1.0, "0 takes the likeliest token");
  auto top_k = op.param("top_k", 0, "if not 0, keeps so many of the likeliest tokens");
  auto top_p = op.param("top_p", 1.0, "keeps the fewest tokens whose probabilities reach this");
  auto min_p = op.param("min_p", 0.0,
                        "keeps the tokens that are at least this share as likely as the likeliest");
  const Expr length = op.dim("V");
  op.require(length > 0 && length <= 1 << 30,
             "logits must have from 1 to 2^30 values in its last axis");
  op.require(temperature >= 0 && top_k >= 0, "temperature and top_k must not be negative");
  op.require(0 <= top_p && top_p <= 1 && 0 <= min_p && min_p <= 1,
             "top_p and min_p must be from 0 to 1");
  auto [row, col] = op.loops("row", "col");

  // Where there is nothing to draw, the peaks alone have weight, and the draw takes the first.
  auto peak = op.stage("peak"), weights = op.stage("weights");
  peak(row).maximize(logits(row, op.reduce("k", "V")));
  const Expr x = logits(row, col), is_greedy = temperature == 0 || !(abs(peak(row)) < INFINITY);
  const Expr sharpness = min(std::numbers::log2e_v<float> / temperature, 0x1p126f);
  weights(row, col) = select(x == peak(row) || is_nan(x), 1, is_greedy, 0,
                             exp2_nonpositive((x - peak(row)) * sharpness, Underflow::to_zero));

  // A weight is at most 1, so its two highest bits are 0.
  const auto key_of = [](const Expr& weight) { return reinterpret<uint32_t>(weight) << 2; };
  const RowValues weight = [&](const Expr&, const Expr& i) { return weights(row, i); };
  const RowValues key = [&](const Expr&, const Expr& i) { return key_of(weights(row, i)); };
  const Tensor largest = largest_keys(op, row, length, key);
  const auto reaching = [&](const Expr& least, const Expr& enabled) -> RowValues {
    return [=](const Expr& r, const Expr& block) { return enabled && largest(r, block) >= least; };
  };

  const Expr has_top_k = 0 < top_k && top_k < length && !is_greedy;
  const Expr kth = kth_largest(op.scope("top_k"), row, length, key, largest, top_k, has_top_k).key;

  // All of the tokens below `least` together weigh less than top_p leaves out.
  const Expr has_top_p = top_p < 1 && !is_greedy;
  const Expr mass = RunningTotal(
                        op.scope("mass"), row, length,
                        [&](const Expr&, const Expr& i) {
                          return select(key(row, i) >= kth, weights(row, i), 0);
                        },
                        reaching(kth, has_top_p))
                        .totals(row)(row);
  const Expr target = mass * top_p * (1 - 0x1p-24f),
             least = max(kth, key_of(mass * (1 - top_p) / length * 0.5f));
  const Selected last = radix_select(op.scope("top_p"), row,
                                     {length, key, weight, largest, target, least, has_top_p});
  RunningTotal ties(
      op.scope("ties"), row, length,
      [&](const Expr&, const Expr& i) { return one_if(key(row, i) == last.key); },
      reaching(last.key, has_top_p));
  const Expr more_ties = cast<int>((target - last.above) / reinterpret<float>(last.key >> 2));
  const Expr first_tie = ties.first_above({row}, row, ties.totals(row)(row) - 1 - more_ties);

  auto threshold = op.stage("threshold");
  threshold(row) = max(max(kth, last.key), key_of(abs(min_p)));
  RunningTotal kept(
      op.scope("kept"), row, length,
      [&](const Expr&, const Expr& i) {
        return select(key(row, i) >= threshold(row) && (key(row, i) != last.key || i >= first_tie),
                      weights(row, i), 0);
      },
      reaching(threshold(row), cast<bool>(1)));
  y(row) = kept.first_above({row}, row, select(is_greedy, 0, uniform(row) * kept.totals(row)(row)));
}

HALYARD_OPERATOR(topk);
HALYARD_OPERATOR(sample);

}  // namespace
}  // namespace halyard
