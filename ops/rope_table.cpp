// RoPE's tables (arXiv:2104.09864), with the scalings of Chen et al. (arXiv:2306.15595), Llama 3
// (arXiv:2407.21783) and YaRN (arXiv:2309.00071). The parameters are those of Transformers:
// https://huggingface.co/docs/transformers/main/en/internal/rope_utils
#include <numbers>

#include "dsl/op.h"
#include "dsl/registry.h"

namespace halyard {
namespace {

// sin(2 pi turns), for at most a quarter of a turn either way. Taylor's series then has an error of
// 4e-14, and unlike the C library's function it runs in vectors.
Expr sine_of_turns(const Expr& turns) {
  const Expr x = turns * Expr(2 * std::numbers::pi), square = x * x;
  Expr sum = Expr(1.0);
  for (int n = 17; n > 1; n -= 2) sum = 1 - sum * square * Expr(1.0 / (n * (n - 1)));
  return x * sum;
}

void rope_table(Op& op) {
  op.describe(
      "The tables for rope. Angles are computed in f64.\n"
      "The parameters have the names and meanings that they have in a Transformers configuration. "
      "Those of the rope_type that have no default must be set, and attention_factor is 1 for a "
      "factor below 1.");
  auto dim = op.param("rotary_dim", required, "how many elements of a head turn");
  auto length = op.param("max_position", required, "how many rows the tables have");
  const auto real = [&](const char* name, const auto& fallback, const char* doc) {
    return op.param(name, fallback, doc).exact();
  };
  const Expr theta =
      real("rope_theta", 10000.0, "pair i has the frequency rope_theta^(-2i/rotary_dim)");
  auto type =
      op.choice("rope_type", {"default", "linear", "llama3", "yarn"}, "how frequencies are scaled");
  const Expr factor =
      real("factor", HALYARD_UNSET_REAL, "linear, llama3, yarn: how much longer the context is");
  const Expr low = real("low_freq_factor", HALYARD_UNSET_REAL, "llama3");
  const Expr high = real("high_freq_factor", HALYARD_UNSET_REAL, "llama3");
  auto original = op.param("original_max_position_embeddings", 0, "llama3, yarn");
  const Expr beta_fast = real("beta_fast", 32.0, "yarn"),
             beta_slow = real("beta_slow", 1.0, "yarn");
  const Expr attention = real("attention_factor", Expr(0.1) * log(max(factor, 1)) + 1,
                              "yarn: scales both tables; by default 0.1 ln(factor) + 1");
  const Expr llama3 = type.is("llama3"), yarn = type.is("yarn");
  op.require(dim > 0 && dim % 2 == 0, "rotary_dim must be positive and even");
  op.require(length >= 0, "max_position must not be negative");
  op.require(theta > 0, "rope_theta must be positive");
  op.require(type.is("default") || factor > 0, "this rope_type needs a positive factor");
  op.require(!(llama3 || yarn) || original > 0,
             "this rope_type needs a positive original_max_position_embeddings");
  op.require(!llama3 || (0 < low && low < high),
             "llama3 needs 0 < low_freq_factor < high_freq_factor");
  op.require(!yarn || (0 < beta_slow && beta_slow <= beta_fast && theta > 1),
             "yarn needs 0 < beta_slow <= beta_fast, and rope_theta > 1");
  auto cos_table = op.output("cos", "[max_position, rotary_dim/2]", {.type = f32});
  auto sin_table = op.output("sin", "[max_position, rotary_dim/2]", {.type = f32});
  auto [position, pair] = op.loops("position", "pair");

  // Each scaling divides the slow frequencies by `factor`, keeps the fast ones, and blends between.
  const Expr i = Halide::cast<double>(pair), plain = pow(theta, -2 * i / dim);
  const Expr turns_per_radian = original.exact() / Expr(2 * std::numbers::pi);
  const auto pair_that_turns = [&](const Expr& times) {
    return dim * log(turns_per_radian / times) / (2 * log(theta));
  };
  const Expr first = max(floor(pair_that_turns(beta_fast)), 0);
  const Expr last = min(ceil(pair_that_turns(beta_slow)), dim - 1);
  const Expr slowed =
      clamp(select(llama3, (high - plain * turns_per_radian) / (high - low), yarn,
                   (i - first) / select(first == last, Expr(0.001), last - first), 1),
            0, 1);

  auto frequency = op.stage("frequency");
  frequency(pair) =
      select(type.is("default"), plain, plain * (1 - slowed) + plain / factor * slowed);
  const Expr whole = position * frequency(pair) * Expr(std::numbers::inv_pi / 2);
  const Expr turns = whole - round(whole), size = abs(turns), scale = select(yarn, attention, 1);
  const Expr folded =
      select(size > Expr(0.25), select(turns > 0, Expr(0.5), Expr(-0.5)) - turns, turns);
  cos_table(position, pair) = sine_of_turns(Expr(0.25) - size) * scale;
  sin_table(position, pair) = sine_of_turns(folded) * scale;
}

HALYARD_OPERATOR(rope_table);

}  // namespace
}  // namespace halyard
