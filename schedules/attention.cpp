#include "dsl/paths.h"
#include "dsl/registry.h"
#include "schedules/gpu_recipes.h"
#include "schedules/gpu_tiles.h"
#include "schedules/recipes.h"
#include "schedules/tiles.h"

namespace halyard {
namespace {

struct Inputs {
  const char *q, *k, *v;
};

// Returns the loop over tasks. Halide would allocate the state for all the heads, were theirs the
// middle one of the fused loops.
Name share_row_tiles(Schedule& s) {
  s.split("y.head", 1);
  move_inside(s, "y", {"head_outer", "tile", "head_inner", "row", "col"});
  return parallel_through(s, "y", "y.tile");
}

// The vectors lie along the rows, so the softmax needs no sum across lanes, and keys and values are
// only ever broadcast. A panel of rows goes through a whole block in the nearest cache.
void schedule_prefill(Schedule& s, const Inputs& in) {
  const Size vectors = s.knob("vectors", {3, 2, 1});
  const Tile by_key = register_tile(s, "key", "row", vectors),
             by_col = register_tile(s, "col", "row", vectors);
  const TileSide& panel = by_key.cols;
  s.split_stages("y.row", s.knob("rows", {96, 48, 192, 384}));
  const std::vector<Name> invariants = s.hoist("logits.key", "logits.row");
  s.block_reduction("state.key", s.knob("keys", {240, 24, 60, 120, 480}));

  // A token's head is a few cache lines, far from the next token's, which the CPU cannot foresee.
  const Size ahead = s.knob("keys_ahead", {8, 2, 32});
  s.prefetch(in.k, "keys.key", ahead);
  s.prefetch(in.v, "values.key", ahead);
  transpose_panels(s, "queries", panel, {"k"});
  s.vectorize("keys.k", 16);
  block_panels(s, "values", {"col", 16}, {"key"});
  move_inside(s, "values", {"key", "col_outer", "col_inner"});
  s.vectorize("values.col_inner");
  for (const char* stage : {"first", "last"}) block_tiles(s, stage, {panel});
  move_inside(s, "scores", {"key"});
  block_tiles(s, "scores", {by_key.rows, panel});
  accumulate_tile(s, "scores", by_key, {"k"});
  unroll_depth(s, "scores.k");
  move_inside(s, "logits", {"key"});
  block_tiles(s, "logits", {by_key.rows, panel});
  for (const char* stage : {"peak", "weights", "mass"}) block_panels(s, stage, panel, {"key"});
  block_tiles(s, "top", {panel});
  move_inside(s, "weighted", {"col"});
  block_tiles(s, "weighted", {by_col.rows, panel});
  accumulate_tile(s, "weighted", by_col, {"key"});
  unroll_depth(s, "weighted.key");
  move_inside(s, "state", {"block", "row", "col"});
  block_tiles(s, "state", {by_col.rows, panel});
  for (const char* stage : {"first", "last", "logits", "peak", "top", "weights", "mass", "state"})
    vectorize_side(s, stage, panel);

  const Name task = share_row_tiles(s);
  s.reorder(s.vectorize("y.col", s.lanes()), "y.row");
  for (const char* stage : {"queries", "first", "last", "state"}) s.compute_at(stage, task);
  for (const char* stage : {"keys", "values"}) s.compute_at(stage, "state.block");
  for (const char* stage : {"logits", "peak", "top", "weights", "mass"})
    s.compute_at(stage, "state.row_outer");
  for (const Name& stage : invariants)
    block_tiles(s, stage, {panel}), vectorize_side(s, stage, panel), s.compute_at(stage, task);
  s.compute_at("scores", "logits.key_outer");
  s.compute_at("weighted", "state.col_outer");
}

// The vectors lie along the keys, as a matrix unit gives its scores and takes its weights. Only the
// keys need transposing, and a task has many rows to repay that.
void schedule_prefill_on_unit(Schedule& s, const Inputs& in) {
  const Tile by_key = matrix_tile(s, "row", "key"), by_col = matrix_tile(s, "row", "col");
  const TileSide& panel = by_key.rows;
  s.split_stages("y.row", s.knob("unit_rows", {256, 128, 512}));
  s.block_reduction("state.key", s.knob("unit_keys", {512, 128, 256, 1024}), by_key.cols.size,
                    panel.size);
  s.keep_narrow("weights");

  const Size ahead = s.knob("keys_ahead", {8, 2, 32});
  s.prefetch(in.q, "queries.row", 4);
  s.prefetch(in.k, "keys.key", ahead);
  s.prefetch(in.v, "values.key", ahead);
  s.keep_narrow("queries");
  s.vectorize("queries.k", 32);
  s.keep_narrow("keys");
  const StageLoops pairs = s.buffer("keys");
  s.vectorize("keys.k", 32);
  block_pairs(s, pairs, by_key.cols, "k");
  s.compute_at("keys", pairs["key_outer"]);
  block_pairs(s, "values", by_col.cols, "key");
  move_inside(s, "values", {"col_outer", "key_inner", "col_inner"});

  move_inside(s, "scores", {"row", "key"});
  block_tiles(s, "scores", {panel, by_key.cols});
  accumulate_on_unit(s, "scores", by_key, "k");
  move_inside(s, "logits", {"row", "key"});
  block_tiles(s, "logits", {panel, by_key.cols});
  s.vectorize("logits.key_inner");
  move_inside(s, "weights", {"key"});
  block_tiles(s, "weights", {by_key.cols});
  s.vectorize("weights.key_inner");
  move_inside(s, "weighted", {"row", "col"});
  block_tiles(s, "weighted", {panel, by_col.cols});
  accumulate_on_unit(s, "weighted", by_col, "key");
  move_inside(s, "state", {"block", "row", "col"});
  s.split("state.row", panel.size);
  s.block("state");

  const Name task = share_row_tiles(s);
  for (const char* stage : {"queries", "first", "last", "state"}) s.compute_at(stage, task);
  for (const Name& stage : {Name(pairs), Name("values")}) s.compute_at(stage, "state.block");
  for (const char* stage : {"logits", "peak", "top", "weights", "mass", "weighted"})
    s.compute_at(stage, "state.row_outer");
  s.compute_at("scores", "logits.key_outer");
  for (const char* loop : {"peak.key", "mass.key", "state.col", "y.col"}) s.vectorize(loop, 32);
}

// Each key and value is used just a few times, so the vectors lie along them as they are in memory.
void schedule_decode(Schedule& s, const Inputs& in) {
  const int rows = s.variant("path", "one_row") ? 1 : 4;
  // Two cache lines of a value.
  const int vectors = std::min((s.dtype(in.v) == f32 ? 32 : 64) / s.lanes().value(), 4);
  const Tile by_key{{"row", rows}, {"key", s.knob("tile_keys", {rows == 1 ? 8 : 2, 1, 2, 4, 8})}},
      by_col{{"row", rows}, {"col", s.knob("decode_vectors", {vectors, 1, 2, 4}) * s.lanes()}};
  s.split_stages("y.row", rows);
  const Size keys = s.knob("decode_keys", {64, 16, 32, 128});
  s.split_reduction(s.block_reduction("state.key", keys, s.lanes()), 256 / keys, 64);

  s.vectorize("queries.k", s.lanes());
  s.compute_inline("keys");
  s.compute_inline("values");
  // While one key is used, a later one is on its way.
  const Size ahead = s.knob("decode_ahead", {16, 4, 8, 32, 64});
  s.prefetch(in.k, "scores.key", ahead);
  s.prefetch(in.v, "weighted.key", ahead);
  block_tiles(s, "scores", {by_key.rows, by_key.cols});
  accumulate_dots(s, "scores", by_key, "k");
  for (const char* stage : {"logits", "weights"}) {
    move_inside(s, stage, {"key"});
    s.block(stage);
  }
  block_tiles(s, "weighted", {by_col.rows, by_col.cols});
  const StageLoops sums = s.buffer_at("weighted", "weighted.row_outer");
  accumulate_tile(s, sums, by_col, {"key"});
  accumulate_tile(s, "weighted", by_col, {});
  move_inside(s, "state", {"block", "row", "col"});
  s.block("state");
  move_inside(s, "merged", {"part", "row", "col"});
  s.block("merged");

  // The heads of a part lie in the same pages.
  s.reorder("state.part", "state.head", "state.tile");
  const Name task = parallel_through(s, "state", "state.tile");
  s.compute_at("queries", task);
  for (const char* stage : {"scores", "logits", "peak", "top", "weights", "mass", "weighted"})
    s.compute_at(stage, "state.block");
  for (const char* loop :
       {"logits.key", "peak.key", "weights.key", "mass.key", "state.col", "merged.col", "y.col"})
    s.vectorize(loop, s.lanes());
  move_inside(s, "y", {"head", "tile", "row", "col_outer", "col_inner"});
  s.compute_at("merged", parallel_through(s, "y", "y.tile"));
}

void schedule_cpu(Schedule& s, const Inputs& in) {
  if (!s.variant("path", "many_rows")) return schedule_decode(s, in);
  const bool on_unit = s.has_matrix_unit() && s.dtype(in.q) == bf16;
  on_unit ? schedule_prefill_on_unit(s, in) : schedule_prefill(s, in);
}

void schedule_attention_cpu(Schedule& s) { schedule_cpu(s, {"q", "k", "v"}); }

void schedule_attention_stacked_cpu(Schedule& s) { schedule_cpu(s, {"qkv", "qkv", "qkv"}); }

// A block of threads has a tile of rows and up to 128 columns, whose state is in registers. Wider
// values take more blocks, each of which computes the scores again.
void schedule_attention_gpu(Schedule& s) {
  const bool prefill = s.variant("path", "many_rows");
  const int rows = prefill                        ? 32
                   : s.variant("path", "one_row") ? 1
                                                  : 4,
            threads = prefill ? 256 : 128;
  const int keys = prefill ? 32 : 128;
  s.split_stages("y.row", rows);
  const Name blocks = s.block_reduction("state.key", keys);
  if (!prefill) s.split_reduction(blocks, 256 / keys, 64);
  const GpuSide row{"row", prefill ? 16 : 1, prefill ? 2 : rows};
  const GpuSide col{"col", prefill ? 16 : 128, prefill ? 8 : 1},
      key{"key", prefill ? 16 : 128, prefill ? 2 : 1};
  const auto over_blocks = [&](const Name& stage) {
    for (const Name& loop : s.get_loops()[stage].loops()) {
      if (loop.text().ends_with(".row_outer_inner")) return;
      s.gpu_blocks(loop);
    }
  };

  move_inside(s, "y", {"head", "tile", "row", "col"});
  if (prefill) {
    s.compute_at("state", gpu_share_tile(s, "y", row, col));
    over_blocks("y");
    move_inside(s, "state", {"row", "col"});
    s.unroll("state.row", row.each);
    s.unroll("state.col", col.each);
  } else {
    s.compute_at("merged", gpu_flatten(s, "y", 1));
    move_inside(s, "state", {"row", "col"});
    gpu_share_tile(s, "state", row, col);
    move_inside(s, "state",
                {"row_outer_inner", "col_outer_inner", "block", "row_inner", "col_inner"});
    over_blocks("state");
  }
  for (const char* stage : {"first", "last"}) s.compute_inline(stage);
  s.compute_inline("top");
  for (const char* stage : {"logits", "peak", "weights", "mass", "weighted"})
    s.compute_at(stage, "state.block");
  s.compute_at("scores", gpu_share_tile(s, "logits", row, key));
  gpu_accumulate_tile(s, "scores", row, key, {"k", 16},
                      {{"queries", "row", "k"}, {"keys", "key", "k"}});
  gpu_share_all(s, "weights", "row", threads);
  for (const std::string stage : {"peak", "mass"}) {
    s.gpu_threads(stage + ".row", rows);
    s.gpu_lanes(stage + ".key", std::min(threads / rows, 32));
  }
  gpu_accumulate_tile(s, "weighted", row, col, {"key", 16}, {{"values", "col", "col"}});
}

std::vector<Op::Path> attention_paths(const Op& op) {
  const Expr rows = op.dim("head_rows");
  return {{"one_row", rows <= 1}, {"few_rows", rows <= 16}, {"many_rows"}};
}

HALYARD_PATHS(attention, attention_paths);
HALYARD_PATHS(attention_stacked, attention_paths);
HALYARD_CPU_SCHEDULE(attention, schedule_attention_cpu);
HALYARD_GPU_SCHEDULE(attention, schedule_attention_gpu);
HALYARD_CPU_SCHEDULE(attention_stacked, schedule_attention_stacked_cpu);
HALYARD_GPU_SCHEDULE(attention_stacked, schedule_attention_gpu);

}  // namespace
}  // namespace halyard
