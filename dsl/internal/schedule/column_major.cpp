// Kernels whose vectors go across the rows, with one row in each lane.
#include "base/text.h"
#include "dsl/internal/ir/independence.h"
#include "dsl/internal/ir/sizes.h"
#include "dsl/internal/schedule/directives.h"

namespace halyard::internal {
namespace {

// The runtime's tile must hold a vector of such rows.
constexpr int kLongestRow = 4096;

int rows_axis(const Stage& stage) {
  const auto axis = std::ranges::find_if(
      stage.axes, [](const Axis& each) { return as_symbol(each.extent) == kRowsName; });
  return axis == stage.axes.end() ? -1 : static_cast<int>(axis - stage.axes.begin());
}

void move_last(auto& list, int i) {
  std::rotate(list.begin() + i, list.begin() + i + 1, list.end());
}

void column_major(Nest& nest) {
  const Definition& definition = *nest.definition;
  if (!can_be_column_major(definition))
    fail(
        "the rows must be independent, and each tensor that has `...` must be a required one like "
        "[..., N]");
  for (int t = 0; t < std::ssize(definition.operands); ++t) {
    const Index& extents = definition.operands[t].extents;
    if (definition.spec(t).has_rows != 0 &&
        constant_bound(definition.bounded_on_path(extents.back())).value_or(INT32_MAX) >
            kLongestRow)
      fail("a row of {} may have more than {} elements: give the operator a path that bounds it",
           definition.operands[t].name, kLongestRow);
  }
  if (nest.column_major) fail("the kernel is column-major already");
  for (const Stage& stage : nest.stages) require_unscheduled(nest, stage);
  nest.column_major = true;
  for (Stage& stage : nest.stages) {
    const int rows = rows_axis(stage);
    if (rows < 0) continue;
    move_last(stage.axes, rows);
    stage.reset_levels();
    if (stage.kind == Stage::Kind::store) continue;
    for (Stage& consumer : nest.stages) {
      consumer.replace_reads(stage.name, [&](Halide::Type type, Read read) {
        move_last(read.index, rows);
        return make_read(type, read);
      });
    }
  }
}

const Declare kColumnMajorDirective("column_major", "", column_major, For::cpu);

}  // namespace
}  // namespace halyard::internal
