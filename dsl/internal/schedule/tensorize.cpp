// The directive that hands a tile's loops to a matrix unit, and its checks.
#include "base/text.h"
#include "dsl/internal/schedule/checks.h"
#include "dsl/internal/schedule/directives.h"
#include "runtime/matrix.h"

namespace halyard::internal {

using runtime::kMatrixTile;

void tensorize(Nest& nest, const Place& loop) {
  if (!nest.target.has_matrix_unit()) fail("{} has no matrix unit", nest.target.name());
  Stage& stage = nest.stage(loop.stage);
  stage.tensorized = loop.loop;
  check_tensorized(nest, stage);
}

void check_tensorized(const Nest& nest, const Stage& stage) {
  const ir::Call* product =
      stage.kind == Stage::Kind::sum ? as_multiply_add(stage.value()) : nullptr;
  const auto is_bf16 = [&](const Expr& e) {
    const auto read = as_read(e);
    return read && nest.definition->readable(read->name) < 0 &&
           nest.stage(read->name).storage() == bf16;
  };
  if (product == nullptr || !is_bf16(product->args[0]) || !is_bf16(product->args[1]) ||
      !ir::is_const_zero(product->args[2]))
    fail("{} must sum the product() of two stages that are kept in bf16", stage.name);

  const size_t count = stage.levels.size();
  const int rows = nest.target.matrix_rows();
  bool fits = count >= 3 && stage.levels[count - 3].name == stage.tensorized;
  for (size_t d = count - 3; fits && d < count; ++d) {
    const Level& level = stage.levels[d];
    const int axis = index_of(stage.axes, level.name);
    fits =
        level.kind == Level::Kind::serial && nest.producers_at({stage.name, level.name}).empty() &&
        (d + 1 == count ? level.reduces
                        : axis >= 0 && stage.axes[axis].whole &&
                              as_constant(level.extent) == (d + 3 == count ? rows : kMatrixTile));
  }
  if (!fits || !stage.prefetches.empty() || nest.group(stage).size() > 1) {
    fail(
        "{} must end in three plain loops with nothing else in them: blocks of {} rows and {} "
        "columns, and a reduction",
        stage.name, rows, kMatrixTile);
  }
}

const Declare kTensorizeDirective("tensorize", "loop", tensorize, For::cpu);

}  // namespace halyard::internal
