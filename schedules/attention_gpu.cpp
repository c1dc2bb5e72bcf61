// Attention on GPUs: FlashAttention-2 (arXiv:2307.08691) on tensor cores, and in f32 without them.
#include "dsl/internal/ir/factors.h"
#include "schedules/attention.h"
#include "schedules/gpu_recipes.h"
#include "schedules/gpu_tiles.h"
#include "schedules/internal/analysis.h"
#include "schedules/recipes.h"
#include "schedules/tensor_cores.h"

namespace halyard {
namespace {

// When decoding, thread blocks share the keys, in parts.
constexpr int kMostGpuParts = 32;

// Merges the parts, in a second launch. That waits on memory, so four lanes share each element.
void merge_parts(Schedule& s, const StageLoops& y, const StageLoops& merged) {
  move_inside(s, y, {"head", "tile", "row", "col"});
  const auto [across, cols] = s.split(y["col"], 32);
  gpu_blocks_through(s, across);
  s.gpu_threads(cols);
  s.compute_at(merged, cols);
  const auto [turns, lanes] = s.split(merged["part"], 4);
  s.gpu_lanes(lanes);
  const auto [turn, ahead] = s.split(turns, 4);
  move_inside(s, {lanes, turn, ahead});
  s.unroll(ahead);
}

// A thread block has a tile of rows and up to 128 columns, whose state is in registers. Wider
// values take more thread blocks, each of which computes the scores again.
void attend_in_threads(Schedule& s, const StageLoops& y) {
  const bool prefill = !internal::decodes(s);
  const int rows = prefill ? 32 : internal::is_path(s, "one_row") ? 1 : 4;
  const int threads = prefill ? 256 : 128, keys = prefill ? 32 : 128;
  const GpuSide row{"row", prefill ? 8 : 1, prefill ? 4 : rows};
  const GpuSide col{"col", prefill ? 32 : 128, prefill ? 4 : 1}, key{"key", keys, 1};
  s.split_stages(y["row"], rows);
  const Name blocks = s.block_reduction("state.key", keys);

  if (prefill) {
    move_inside(s, y, {"head", "tile", "row", "col"});
    s.compute_at("state", gpu_share_tile(s, y, row, col));
    gpu_blocks_of_tiles(s, y);
    move_inside(s, "state", {"row", "col"});
    s.unroll("state.row", row.each);
    s.unroll("state.col", col.each);
  } else {
    merge_parts(s, y, s.split_reduction(blocks, 2, kMostGpuParts));
    move_inside(s, "state", {"row", "col"});
    gpu_share_tile(s, "state", row, col);
    const std::vector<Name> loops = s.get_loops()["state"].loops();
    const auto tile = loops.end() - 4;
    move_inside(s, {tile[0], tile[1], blocks, tile[2], tile[3]});
    for (auto loop = loops.begin(); loop != tile; ++loop) {
      if (loop->text() != blocks.text()) s.gpu_blocks(*loop);
    }
  }
  for (const char* stage : {"first", "last", "top"}) s.compute_inline(stage);
  for (const char* stage : {"logits", "peak", "weights", "mass", "weighted"})
    s.compute_at(stage, blocks);
  for (const char* stage : {"logits", "weights"})
    s.store(stage, {.order = {"key"}, .swizzle = prefill ? 16 : 0});
  s.compute_at("scores", gpu_share_tile(s, "logits", row, key));
  gpu_accumulate_tile(s, "scores", row, key, {"k", 16},
                      {{"queries", "row", "k"}, {"keys", "key", "k"}});
  gpu_share_all(s, "weights", "key", threads);
  for (const std::string stage : {"peak", "mass"}) {
    s.gpu_threads(stage + ".row", rows);
    s.gpu_lanes(stage + ".key", std::min(threads / rows, 32));
  }
  gpu_accumulate_tile(s, "weighted", row, col, {"key", 16}, {{"values", "col", "col"}});
}

// What a thread block has at a time, for heads of at most `depth`.
struct AttentionTile {
  int depth, warps, rows, keys, buffers;

  int cols() const { return std::min(depth, 128); }
};

// Returns the loop over blocks of keys.
Name block_keys(Schedule& s, const StageLoops& y, const AttentionTile& tile) {
  s.split_stages(y["row"], tile.rows);
  Name blocks = s.block_reduction("state.key", tile.keys, tile.keys);
  s.keep_narrow("weights");
  for (const char* stage : {"first", "last", "top"}) s.compute_inline(stage);
  return blocks;
}

// A warp has whole rows, so the scores stay in its fragments from one product to the next. The
// second is computed for a few columns at a time, and merged into the state at once.
void attend_in_warp(Schedule& s, const AttentionTile& tile, const Name& blocks, const Name& cols,
                    const Name& queries_at) {
  const auto [chunks, chunk] = s.split(cols, 8);
  move_inside(s, {blocks, chunks, "state.row", chunk});
  s.unroll(chunks);
  s.gpu_fragments("state.row", chunk);
  for (const char* stage : {"scores", "logits", "peak", "weights", "mass"})
    s.compute_at(stage, blocks);
  s.compute_at("weighted", chunks);

  const int threads = 32 * tile.warps;
  const TileSide key{"key", tile.keys}, k{"k", tile.depth};
  gpu_stage_operand(s, {"queries", {"row", tile.rows}, k}, queries_at, threads);
  gpu_stage_operand(s, {"keys", key, k}, blocks, threads, tile.buffers);
  gpu_stage_operand(s, {"values", key, {"col", tile.cols()}}, blocks, threads, tile.buffers);

  s.bound("scores.k", tile.depth);
  gpu_tensorize(s, "scores", "row", "key", "k");
  for (const std::string stage : {"logits", "peak", "weights"})
    s.gpu_fragments(stage + ".row", stage + ".key");
  gpu_tensorize(s, "mass", "row", "", "key");
  gpu_tensorize(s, "weighted", "row", "col", "key");
}

void prefill_on_tensor_cores(Schedule& s, const StageLoops& y, const AttentionTile& tile) {
  const Name blocks = block_keys(s, y, tile);
  const auto [across, cols] = s.split(y["col"], tile.cols());
  const auto [warps, rows] = s.split(y["row"], tile.rows / tile.warps);
  // Under a causal mask the last tiles see the most keys, so those of all the heads start first.
  move_inside(s, {y["tile"], y["head"], across, warps, rows, cols});
  gpu_blocks_through(s, across);
  s.gpu_reverse(y["tile"]);
  s.gpu_threads(warps);
  s.gpu_fragments(rows, cols, 8);
  s.compute_at("state", warps);
  attend_in_warp(s, tile, blocks, s.split("state.col", tile.cols())[1], across);
}

// A thread block is one warp, with a part of the keys.
void decode_on_tensor_cores(Schedule& s, const StageLoops& y, const AttentionTile& tile) {
  constexpr int kLeastKeys = 128;
  const Name blocks = block_keys(s, y, tile);
  merge_parts(s, y, s.split_reduction(blocks, kLeastKeys / tile.keys, kMostGpuParts));
  s.store("state", {.order = {"row", "col"}});
  const auto [across, cols] = s.split("state.col", tile.cols());
  move_inside(s, {across, blocks, "state.row", cols});
  gpu_blocks_through(s, across);
  attend_in_warp(s, tile, blocks, cols, across);
}

}  // namespace

void schedule_attention_gpu(Schedule& s, const Name& output, const PrefillTile& prefill) {
  const StageLoops y = s.get_loops()[output];
  // The weights are rounded to T, so that is what the other operands must have.
  const DType type = internal::nest_of(s).definition->variant.dtype;
  const auto has_type = [&](const char* stage) {
    return exact_type(internal::nest_of(s), internal::stage_of(s, stage).value()) == type;
  };
  std::vector<std::function<void()>> alternatives;
  const auto add = [&](const char* assumption, const AttentionTile& tile) {
    alternatives.emplace_back([=, &s] {
      s.assume(assumption);
      internal::decodes(s) ? decode_on_tensor_cores(s, y, tile)
                           : prefill_on_tensor_cores(s, y, tile);
    });
  };
  if (type != f32 && s.microkernel(type) &&
      std::ranges::all_of(std::array{"queries", "keys", "values"}, has_type)) {
    if (internal::decodes(s)) {
      for (const int depth : {64, 128, 256}) add("aligned", {depth, 1, 16, 32, 2});
    } else {
      // With 32 rows for a warp, there are no registers to spare for masks and soft caps.
      add("usual", {64, 4, 128, 64, 1});
      add("aligned", {64, 4, 64, 32, 1});
      add("usual", {128, prefill.warps, 128, prefill.keys, 1});
      add("aligned", {128, 4, 64, 32, 1});
      add("aligned", {256, 4, 64, 32, 1});
    }
  }
  alternatives.emplace_back([&] { attend_in_threads(s, y); });
  s.choose(alternatives);
}

}  // namespace halyard
