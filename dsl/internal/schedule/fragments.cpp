// The directives that lay a tile over the lanes of a warp as the tensor cores have it, and hand a
// product to them.
#include "dsl/internal/schedule/fragments.h"

#include "base/text.h"
#include "dsl/internal/ir/factors.h"
#include "dsl/internal/schedule/directives.h"

namespace halyard::internal {
namespace {

std::string axis_of(const Nest& nest, const Place& loop) {
  const Stage& stage = nest.stage(loop.stage);
  std::vector<std::string> axes;
  for (const std::string& name : nest.level(loop).origins) {
    if (index_of(stage.axes, name) >= 0 || index_of(stage.reductions, name) >= 0)
      axes.push_back(name);
  }
  if (axes.size() != 1) fail("{} is fused, so it cannot be a side of fragments", loop.text());
  return axes[0];
}

// Returns the loops that each lane runs for itself.
Places lay_out(Nest& nest, const Place& rows, const std::optional<Place>& cols, int width) {
  using enum Level::Kind;
  if (nest.target.backend != Backend::cuda)
    fail("{} has no tensor cores", info(nest.target.backend).title);
  if (width != 2 && width != 8) fail("the width is {}, expected 2 or 8", width);
  if (nest.level(rows).reduces)
    fail("{} is a reduction, which only the columns may be", rows.text());
  if (nest.stage(rows.stage).fragments) fail("{} is in fragments already", rows.stage);
  const FragmentAxes axes{axis_of(nest, rows), cols ? axis_of(nest, *cols) : ""};
  if (cols && (cols->stage != rows.stage || axes.rows == axes.cols))
    fail("{} and {} must be two loops of one stage, along different axes", rows.text(),
         cols->text());

  const Places down = split(nest, rows, 8);
  std::vector<std::pair<Place, Level::Kind>> tile = {{down[0], unrolled}, {down[1], lanes}};
  if (cols) {
    const Places across = split(nest, *cols, 4 * width), own = split(nest, across[1], width);
    tile.insert(tile.begin() + 1, {across[0], unrolled});
    tile.insert(tile.end(), {{own[0], lanes}, {own[1], vectorized}});
  }
  Stage& stage = nest.stage(rows.stage);
  Places made;
  for (const auto& [loop, kind] : tile) {
    const auto level = stage.levels.begin() + nest.depth(loop);
    level->kind = kind;
    std::rotate(level, level + 1, stage.levels.end());
    if (kind == unrolled) made.push_back(loop);
  }
  stage.fragments = axes;
  return made;
}

Places gpu_fragments(Nest& nest, const Place& rows, const Place& cols, std::optional<int> width) {
  return lay_out(nest, rows, cols, width.value_or(2));
}

Places gpu_fragment_rows(Nest& nest, const Place& rows) { return lay_out(nest, rows, {}, 2); }

void allow_tf32(Nest& nest) { nest.allows_tf32 = true; }

const Intrinsic& instruction_for(const Nest& nest, const Stage& stage) {
  const FragmentAxes axes = stage.fragments.value_or(FragmentAxes{});
  if (stage.kind != Stage::Kind::sum) fail("{} is not a sum", stage.name);
  const auto [left, right] = factors_along(stage, axes.rows);
  if (ir::expr_uses_var(right, axes.rows) || ir::expr_uses_var(left, axes.cols))
    fail("one factor of {} must not vary along {}, nor the other along {}", stage.name, axes.rows,
         axes.cols);
  std::optional<DType> type = exact_type(nest, ir::is_const_one(left) ? right : left);
  if (!ir::is_const_one(right) && type != exact_type(nest, right)) type = {};
  if (type.value_or(f32) == f32) type = nest.allows_tf32 ? std::optional(f32) : std::nullopt;
  const Intrinsic* found = type ? find_intrinsic(nest.target, *type) : nullptr;
  if (found == nullptr || stage.type != (found->sum == f32 ? Halide::Float(32) : Halide::Int(32))) {
    fail(
        "{} must sum products of two values that are both kept in f16, bf16 or i8, or in f32 "
        "after allow_tf32()",
        stage.name);
  }
  return *found;
}

const Declare kGpuFragmentsDirective("gpu_fragments", "rows, cols, width", gpu_fragments, For::gpu);
const Declare kGpuFragmentRowsDirective("gpu_fragments", "rows", gpu_fragment_rows, For::gpu);
const Declare kAllowTf32Directive("allow_tf32", "", allow_tf32, For::gpu);

}  // namespace

void use_tensor_cores(Nest& nest, const Place& loop) {
  const std::vector<Level> levels = nest.stage(loop.stage).levels;
  const auto count = std::ssize(levels) - nest.depth(loop);
  if (count < 2 || count > 3 || !levels.back().reduces || levels.end()[-2].reduces)
    fail("{} must be followed by the columns, if there are any, and by a reduction", loop.text());
  require_serial(nest, {loop.stage, levels.back().name});
  lay_out(nest, loop,
          count == 3 ? std::optional(Place{loop.stage, levels.end()[-2].name}) : std::nullopt, 2);
  Stage& stage = nest.stage(loop.stage);
  stage.intrinsic = &instruction_for(nest, stage);
  stage.tensorized = levels.back().name;
}

void check_fragment_loops(const Nest& nest, const Stage& stage) {
  using enum Level::Kind;
  const std::vector<Level::Kind> expected =
      stage.fragments.value_or(FragmentAxes{}).cols.empty()
          ? std::vector{unrolled, lanes}
          : std::vector{unrolled, unrolled, lanes, lanes, vectorized};
  const auto tile = stage.levels.end() - std::min(std::ssize(expected), std::ssize(stage.levels));
  const auto is_bare = [&](const Level& level) {
    return nest.producers_at({stage.name, level.name}).empty();
  };
  const auto is_lanes = [](const Level& level) { return level.kind == lanes; };
  if (!std::ranges::equal(tile, stage.levels.end(), expected.begin(), expected.end(), {},
                          &Level::kind) ||
      !std::all_of(tile, stage.levels.end(), is_bare) ||
      std::any_of(stage.levels.begin(), tile, is_lanes) ||
      !ir::is_const(std::find_if(tile, stage.levels.end(), is_lanes)->extent, 8) ||
      nest.group(stage).size() > 1 || stage.is_ordered()) {
    fail("{} must end in the loops of its fragments, with nothing else in them", stage.name);
  }
  if (!stage.tensorized) return;
  if (tile == stage.levels.begin() || tile[-1].name != stage.tensorized || !is_bare(tile[-1]) ||
      &instruction_for(nest, stage) != stage.intrinsic)
    fail("the loops of {} have changed since tensorize()", stage.name);
}

}  // namespace halyard::internal
