// schedule_matmul() for a product with an encoded input.
#include "dsl/internal/ir/encoded.h"
#include "schedules/internal/product.h"
#include "schedules/recipes.h"

namespace halyard::internal {
namespace {

// Unpacking a value takes a few instructions on the bytes of a row, or on a vector of columns.
void schedule_weights(Schedule& s, const Name& codes, const Name& scales) {
  const Loops all = s.get_loops();
  s.reorder(all[codes]["col"], all[codes]["block"], all[codes]["step"], all[codes]["word"]);
  s.vectorize(all[codes]["byte"]);
  for (const char* loop : {"step", "word"}) s.unroll(all[codes][loop]);
  s.vectorize(all[scales]["col"]);
  for (const char* loop : {"group", "part"}) s.unroll(all[scales][loop]);
}

// One pass over the rows for each stage. A few rows are one task, which wakes no other thread.
void schedule_left(Schedule& s, const std::vector<Name>& stages) {
  for (const Name& name : stages) {
    const StageLoops stage = s.get_loops()[name];
    const auto [tasks, row] = s.split(stage["row"], 16);
    s.reorder(tasks, stage["step"]);
    parallel_through(s, stage, tasks);
    const Stage& own = stage_of(s, stage);
    if (index_of(own.levels, "k") >= 0) s.vectorize(stage["k"], own.reduces() ? s.lanes() : 32);
  }
}

}  // namespace

bool is_quantized(const Schedule& s, const ProductShape& shape) {
  const Nest& nest = nest_of(s);
  const int right = index_of(nest.stages, shape.right.name);
  return right >= 0 && nest.stages[right].encoding && nest.definition->real.bits() == 32 &&
         layout_of(*nest.stages[right].encoding);
}

bool has_constant_codes(const Schedule& s, const ProductShape& shape) {
  const Definition& definition = *nest_of(s).definition;
  return is_quantized(s, shape) && definition.interface.signature.is_constant(definition.readable(
                                       stage_of(s, shape.right.name).reads()[0].name));
}

void schedule_quantized(Schedule& s, Product& p) {
  const bool packed = is_packed(s), int8 = nest_of(s).definition->allows_int8 && s.microkernel(i8);
  const bool prepacks = packed && has_constant_codes(s, p.shape);
  if (!p.is_input(p.shape.left)) {
    const Stage& left = stage_of(s, p.shape.left.name);
    if (!left.reduces() && (as_read(left.value()) || as_widened_int8(left.value()).defined()))
      s.compute_inline(p.shape.left.name);
  }
  // Weights that are not packed ahead of time are packed again for each tile.
  const Size rows = s.knob("tile_rows", {packed ? 64 : 128, 32, 64, 128, 256}),
             cols = 2 * s.lanes();
  // Nothing is fetched while a slice's scales are decoded, so that must not take long.
  const Size depth = s.knob("slice_weights", {8192, 4096, 16384, 32768}) / cols;
  const bool has_header = !layout_of(*stage_of(s, p.shape.right.name).encoding)->header.empty();
  const std::vector<Name> made = s.tensorize_quantized(p.sum, int8 ? "int8" : "float", rows, depth);
  // Codes that have no scales have no header either.
  const auto packed_end = made.begin() + (has_header ? 2 : 1);
  const Name& scales = *packed_end;
  // WebAssembly has no f16, and would spend as long on one row's scales as on its products. Those
  // of experts are decoded for each tile of rows, and so cannot be packed.
  const bool is_wasm = nest_of(s).target.arch == Arch::wasm32;
  const bool prepacks_scales = prepacks && is_wasm && stage_of(s, scales).axes[0].name == "panel";
  for (const Name& header : std::span(made.begin() + 1, packed_end)) {
    const Loops all = s.get_loops();
    if (packed && !prepacks_scales)
      s.prefetch(header, all[scales]["block"], s.knob("header_ahead", {8192, 2048, 4096, 16384}));
    s.reorder(all[header]["col"], all[header]["byte"]);
    s.unroll(all[header]["byte"]);
  }
  schedule_weights(s, made[0], scales);
  schedule_left(s, {packed_end + 1, made.end()});

  move_inside(s, p.output, {p.output_rows, p.output_cols});
  const auto blocks = block_tiles(s, p.output, {{p.output_rows, rows}, {p.output_cols, cols}});
  // Each panel is a stream from memory. A Zen 3 reads two the fastest, and a Zen 5 one.
  // WebAssembly, which cannot prefetch, needs it to be one.
  const Size task_cols = s.knob("task_cols", {is_wasm ? cols.value() : 32, 32, 64, 128});
  const Name tasks = s.split(blocks[1].outer, task_cols / cols)[0];
  const Name task = parallel_through(s, p.output, tasks), slice = p.sum["slice"];
  s.vectorize(blocks[1].inner, s.lanes());
  s.compute_at(p.sum, task);
  const auto place = [&](const Name& stage, bool is_ahead) {
    if (!is_ahead) return void(s.compute_at(stage, slice));
    s.prepack(stage);
    parallel_through(s, stage, s.get_loops()[stage]["panel"]);
  };
  place(scales, prepacks_scales);
  place(made[0], prepacks);
  if (has_header && prepacks_scales) s.compute_at(made[1], s.get_loops()[scales]["block"]);
  if (has_header && !prepacks_scales) place(made[1], prepacks);
}

}  // namespace halyard::internal
