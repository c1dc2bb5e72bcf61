// Attention in tiles of rows and blocks of keys, as FlashAttention has it (arXiv:2205.14135).
#include "schedules/attention.h"

#include "base/text.h"
#include "dsl/paths.h"
#include "dsl/registry.h"
#include "schedules/internal/analysis.h"
#include "schedules/matmul.h"
#include "schedules/recipes.h"
#include "schedules/search.h"

namespace halyard {
namespace {

// When decoding, threads share the keys, in parts.
constexpr int kMostParts = 64, kLeastKeysInPart = 256;

// The input that a stage is an exact copy of, if it is one.
std::optional<std::string> input_of(const Schedule& s, const Name& stage) {
  const auto read = internal::as_read(internal::stage_of(s, stage).value());
  return read && internal::nest_of(s).definition->readable(read->name) >= 0
             ? std::optional(read->name)
             : std::nullopt;
}

DType type_of(const Schedule& s, const Name& stage) {
  const auto input = input_of(s, stage);
  return input ? s.dtype(*input) : f32;
}

// A token's head is a few cache lines, far from the next token's, which the CPU cannot foresee.
void prefetch_input(Schedule& s, const std::optional<std::string>& input, const Name& loop,
                    const Size& distance) {
  if (input) s.prefetch(*input, loop, distance);
}

// The stages that say where a block's keys and values are, such as in which page.
void compute_lookups_at(Schedule& s, const Name& loop) {
  for (const Name& name : s.get_loops().producers("values")) {
    const internal::Stage& stage = internal::stage_of(s, name);
    if (!stage.type.is_int() || internal::index_of(stage.axes, "block") < 0) continue;
    s.compute_at(name, loop);
    s.vectorize(s.get_loops()[name]["key"], s.lanes());
  }
}

// Returns the loop over tasks. Halide would allocate the state for all the heads, were theirs the
// middle one of the fused loops.
Name share_row_tiles(Schedule& s, const StageLoops& y) {
  const auto [heads, head] = s.split(y["head"], 1);
  move_inside(s, {heads, y["tile"], head, y["row"], y["col"]});
  return parallel_through(s, y, y["tile"]);
}

// The vectors lie along the rows, so the softmax needs no sum across lanes, and keys and values are
// only ever broadcast. A panel of rows goes through a whole block in the nearest cache.
void schedule_prefill(Schedule& s, const StageLoops& y) {
  const Size vectors = s.knob("vectors", {tile_width(s), 3, 2, 1});
  const Matmul by_key(s, register_tile(s, "key", "row", vectors), {"k"}),
      by_col(s, register_tile(s, "col", "row", vectors), {"key"});
  const TileSide& panel = by_key.tile().cols;
  s.split_stages(y["row"], s.knob("rows", {96, 48, 192, 384}));
  std::vector<Name> of_rows = s.hoist("logits.key", "logits.row");
  of_rows.insert(of_rows.end(), {"first", "last"});
  const Name blocks = s.block_reduction("state.key", s.knob("keys", {240, 24, 60, 120, 480}));

  const Size ahead = s.knob("keys_ahead", {8, 2, 32});
  prefetch_input(s, input_of(s, "keys"), "keys.key", ahead);
  prefetch_input(s, input_of(s, "values"), "values.key", ahead);
  by_key.store_panels("queries", Matmul::Source::along_depth);
  s.vectorize("keys.k", 16);
  const Split values = block_panels(s, "values", {"col", 16}, {"key"});
  move_inside(s, {"values.key", values.outer, values.inner});
  s.vectorize(values.inner);
  for (const Name& stage : of_rows) block_tiles(s, stage, {panel});
  move_inside(s, "scores", {"key"});
  by_key.block("scores");
  by_key.accumulate("scores");
  unroll_depth(s, "scores.k");
  move_inside(s, "logits", {"key"});
  const Matmul::Tiles logits = by_key.block("logits");
  for (const char* stage : {"peak", "weights", "mass"}) block_panels(s, stage, panel, {"key"});
  block_tiles(s, "top", {panel});
  move_inside(s, "weighted", {"col"});
  by_col.block("weighted");
  by_col.accumulate("weighted");
  unroll_depth(s, "weighted.key");
  move_inside(s, {blocks, "state.row", "state.col"});
  const Matmul::Tiles state = by_col.block("state");

  const Name task = share_row_tiles(s, y);
  s.reorder(s.vectorize(y["col"], s.lanes()), y["row"]);
  of_rows.emplace_back("state");
  for (const Name& stage : of_rows) {
    vectorize_side(s, stage, panel);
    s.compute_at(stage, task);
  }
  s.compute_at("queries", task);
  for (const char* stage : {"keys", "values"}) s.compute_at(stage, blocks);
  compute_lookups_at(s, blocks);
  for (const char* stage : {"logits", "peak", "top", "weights", "mass"}) {
    vectorize_side(s, stage, panel);
    s.compute_at(stage, state.cols.outer);
  }
  s.compute_at("scores", logits.rows.outer);
  s.compute_at("weighted", state.rows.outer);
}

// The vectors lie along the keys, as a matrix unit gives its scores and takes its weights. Only the
// keys need transposing, and a task has many rows to repay that.
void schedule_prefill_on_unit(Schedule& s, const StageLoops& y, DType type) {
  const Matmul by_key = Matmul::best(s, type, "row", "key", {"k"}),
               by_col = Matmul::best(s, type, "row", "col", {"key"});
  const auto& [panel, step] = by_key.tile();
  s.split_stages(y["row"], s.knob("unit_rows", {256, 128, 512}));
  const Name blocks = s.block_reduction("state.key", s.knob("unit_keys", {512, 128, 256, 1024}),
                                        step.size, panel.size);
  s.keep_narrow("weights");

  const Size ahead = s.knob("keys_ahead", {8, 2, 32});
  prefetch_input(s, input_of(s, "queries"), "queries.row", 4);
  prefetch_input(s, input_of(s, "keys"), "keys.key", ahead);
  prefetch_input(s, input_of(s, "values"), "values.key", ahead);
  s.keep_narrow("queries");
  s.vectorize("queries.k", 32);
  s.keep_narrow("keys");
  const StageLoops transposed = s.buffer("keys");
  s.vectorize("keys.k", 32);
  s.compute_at("keys", by_key.store_panels(transposed, Matmul::Source::along_depth).outer);
  const Split values = by_col.store_panels("values", Matmul::Source::along_cols);
  const std::vector<Name> loops = s.get_loops()["values"].loops();
  move_inside(s, {values.outer, loops.end()[-2], values.inner});

  move_inside(s, "scores", {"row", "key"});
  by_key.block("scores");
  by_key.accumulate("scores");
  move_inside(s, "logits", {"row", "key"});
  const Matmul::Tiles logits = by_key.block("logits");
  s.vectorize(logits.cols.inner);
  s.vectorize(block_panels(s, "weights", step, {"key"}).inner);
  move_inside(s, "weighted", {"row", "col"});
  by_col.block("weighted");
  by_col.accumulate("weighted");
  move_inside(s, {blocks, "state.row", "state.col"});
  const Name panels = s.split("state.row", panel.size)[0];
  s.block("state");

  const Name task = share_row_tiles(s, y);
  for (const char* stage : {"queries", "first", "last", "state"}) s.compute_at(stage, task);
  for (const Name& stage : {Name(transposed), Name("values")}) s.compute_at(stage, blocks);
  compute_lookups_at(s, blocks);
  for (const char* stage : {"logits", "peak", "top", "weights", "mass", "weighted"})
    s.compute_at(stage, panels);
  s.compute_at("scores", logits.cols.outer);
  for (const char* loop : {"peak.key", "mass.key", "state.col"}) s.vectorize(loop, step.size);
  s.vectorize(y["col"], step.size);
}

// Each key and value is used just a few times, so the vectors lie along them as they are in memory.
void schedule_decode(Schedule& s, const StageLoops& y) {
  const int rows = internal::is_path(s, "one_row") ? 1 : 4;
  // Two cache lines of a value, if half of the registers can hold their sums.
  const int vectors = std::min(
      {(type_of(s, "values") == f32 ? 32 : 64) / s.lanes().value(), 4, s.registers() / 2 / rows});
  const Matmul by_key(
      s, {{"row", rows}, {"key", s.knob("tile_keys", {rows == 1 ? 1 : 2, 1, 2, 4, 8})}}, {"k"});
  const Matmul by_col(
      s, {{"row", rows}, {"col", s.knob("decode_vectors", {vectors, 1, 2, 4}) * s.lanes()}},
      {"key"});
  const auto k = input_of(s, "keys"), v = input_of(s, "values");
  s.split_stages(y["row"], rows);
  const Size keys = s.knob("decode_keys", {128, 16, 32, 64});
  const Name blocks = s.block_reduction("state.key", keys, s.lanes());
  const StageLoops merged = s.split_reduction(blocks, kLeastKeysInPart / keys, kMostParts);

  s.vectorize("queries.k", s.lanes());
  s.compute_inline("keys");
  // A token's heads usually lie side by side, and memory is far faster when it is read in order.
  // So both products go through a few keys of all the heads, and fetch later ones as they multiply.
  if (v) s.keep_narrow("values");
  // What is on its way must fit in L1.
  const int ahead = type_of(s, "values") == f32 ? 4 : 8;
  const Size few = s.knob("value_keys", {ahead, 4, 8, 16, 32});
  prefetch_input(s, k, "scores.key", s.knob("decode_ahead", {ahead, 2, 4, 8, 16, 32, 64}));
  prefetch_input(s, v, "weighted.key", few);
  s.vectorize("values.col", (type_of(s, "values") == f32 ? 16 : 32));
  const Matmul::Tiles scores = by_key.block("scores");
  move_inside(s, {scores.cols.outer, "scores.head", scores.rows.outer});
  by_key.accumulate_dots("scores");
  for (const char* stage : {"logits", "weights"}) s.store(stage, {.order = {"key"}});
  const auto [slices, key] = s.split("weighted.key", few);
  const Matmul::Tiles weighted = by_col.block("weighted");
  move_inside(s, {slices, "weighted.head", weighted.cols.outer, weighted.rows.outer, key,
                  weighted.rows.inner, weighted.cols.inner});
  const StageLoops partial = s.rfactor(slices);
  s.compute_at(partial, weighted.rows.outer);
  accumulate_tile(s, partial, by_col.tile(), {key.own_name()});
  accumulate_tile(s, "weighted", by_col.tile(), {});
  s.compute_at("values", "weighted.head");
  s.store("state", {.order = {"block", "row", "col"}});
  s.store(merged, {.order = {"part", "row", "col"}});

  const auto [groups, head] = s.split("state.head", s.knob("decode_heads", {8, 1, 2, 4, 16}));
  s.reorder("state.part", groups, blocks, "state.tile", head);
  s.compute_at("queries", parallel_through(s, "state", groups));
  for (const char* stage : {"scores", "logits", "peak", "top", "weights", "mass", "weighted"})
    s.compute_at(stage, "state.tile");
  compute_lookups_at(s, "state.tile");
  for (const char* loop : {"logits.key", "peak.key", "weights.key", "mass.key", "state.col"})
    s.vectorize(loop, s.lanes());
  s.vectorize(merged["col"], s.lanes());
  move_inside(s, y, {"head", "tile", "row", "col"});
  s.vectorize(y["col"], s.lanes());
  s.compute_at(merged, parallel_through(s, y, y["tile"]));
}

}  // namespace

std::vector<Op::Path> attention_paths(const Op& op) {
  const Expr rows = op.dim("head_rows");
  return {{"one_row", rows <= 1}, {"few_rows", rows <= 16}, {"many_rows"}};
}

void schedule_attention(Schedule& s, const Name& output) {
  const StageLoops y = s.get_loops()[output];
  if (internal::decodes(s)) return schedule_decode(s, y);
  // The weights are rounded to T, so that is what the other operands must have.
  const DType type = internal::nest_of(s).definition->variant.dtype;
  const auto has_type = [&](const char* stage) { return type_of(s, stage) == type; };
  const bool on_unit =
      s.microkernel(type) && std::ranges::all_of(std::array{"queries", "keys", "values"}, has_type);
  on_unit ? schedule_prefill_on_unit(s, y, type) : schedule_prefill(s, y);
}

namespace {

void schedule_y_cpu(Schedule& s) {
  if (!internal::is_path(s, "few_keys")) return schedule_attention(s);
  // So few rows keep their weights in f32, which a matrix unit would not.
  s.fall_back();
  schedule_prefill(s, s.get_loops()["y"]);
}

void schedule_y_gpu(Schedule& s) {
  if (internal::is_path(s, "few_keys")) s.fall_back();
  schedule_attention_gpu(s, "y", {.keys = 64});
}

void schedule_stacked_gpu(Schedule& s) { schedule_attention_gpu(s); }

// A panel of rows gets through a few keys sooner than several small tiles do.
std::vector<Op::Path> dense_paths(const Op& op) {
  std::vector<Op::Path> paths = attention_paths(op);
  const Expr rows = op.dim("head_rows");
  paths.insert(paths.begin() + 1, {"few_keys", rows > 4 && rows <= 16 && op.dim("Sk") <= 64});
  return paths;
}

std::vector<Op::Path> paged_paths(const Op& op) {
  std::vector<Op::Path> paths = attention_paths(op);
  for (Op::Path& path : paths) {
    if (path.condition.defined()) path.condition = path.condition && op.dim("Sq") == 1;
  }
  return paths;
}

void schedule_paged_gpu(Schedule& s) {
  for (const char* stage : {"places", "faults"}) schedule_search_gpu(s, stage);
  for (const char* stage : {"page_of", "offset_of"}) s.compute_inline(stage);
  schedule_attention_gpu(s, "y", {.warps = 8, .keys = 64});
}

HALYARD_PATHS(attention, dense_paths);
HALYARD_CPU_SCHEDULE(attention, schedule_y_cpu);
HALYARD_GPU_SCHEDULE(attention, schedule_y_gpu);
HALYARD_PATHS(attention_paged, paged_paths);
HALYARD_CPU_SCHEDULE(attention_paged, schedule_y_cpu);
HALYARD_GPU_SCHEDULE(attention_paged, schedule_paged_gpu);
HALYARD_PATHS(attention_stacked, attention_paths);
HALYARD_CPU_SCHEDULE(attention_stacked, schedule_y_cpu);
HALYARD_GPU_SCHEDULE(attention_stacked, schedule_stacked_gpu);

}  // namespace

}  // namespace halyard
