// The directive that hands a tile's loops to a row of the intrinsic table, and its checks.
#include "base/text.h"
#include "dsl/internal/schedule/checks.h"
#include "dsl/internal/schedule/directives.h"
#include "dsl/internal/schedule/fragments.h"

namespace halyard::internal {
namespace {

const Intrinsic& intrinsic_for(const Nest& nest, const Stage& stage) {
  const ir::Call* product =
      stage.kind == Stage::Kind::sum ? as_multiply_add(stage.value()) : nullptr;
  const auto stored_as = [&](const Expr& e) -> std::optional<DType> {
    const auto read = as_read(e);
    if (!read || nest.definition->readable(read->name) >= 0) return {};
    return nest.stage(read->name).stored_type();
  };
  const auto type = product != nullptr && ir::is_const_zero(product->args[2])
                        ? stored_as(product->args[0])
                        : std::nullopt;
  const Intrinsic* found =
      type && type == stored_as(product->args[1]) ? find_intrinsic(nest.target, *type) : nullptr;
  if (found != nullptr) return *found;

  std::vector<std::string> types;
  for (size_t e = 0; e < runtime::kElements.size(); ++e) {
    const auto dtype = static_cast<DType>(e);
    if (!is_integer(dtype) && find_intrinsic(nest.target, dtype) != nullptr)
      types.emplace_back(runtime::kElements[e].name);
  }
  if (types.empty()) fail("{} has no matrix unit", nest.target.name());
  fail("{} must sum the product() of two stages that are kept in {}", stage.name,
       fmt::join(types, " or "));
}

void tensorize(Nest& nest, const Place& loop) {
  if (nest.target.is_gpu()) return use_tensor_cores(nest, loop);
  Stage& stage = nest.stage(loop.stage);
  stage.intrinsic = &intrinsic_for(nest, stage);
  stage.tensorized = loop.loop;
  check_tensorized(nest, stage);
}

const Declare kTensorizeDirective("tensorize", "loop", tensorize);

}  // namespace

void check_tensorized(const Nest& nest, const Stage& stage) {
  const Intrinsic& intrinsic = intrinsic_for(nest, stage);
  const size_t count = stage.levels.size();
  bool fits = count >= 3 && stage.levels[count - 3].name == stage.tensorized;
  for (size_t d = count - 3; fits && d < count; ++d) {
    const Level& level = stage.levels[d];
    const int axis = index_of(stage.axes, level.name);
    fits =
        level.kind == Level::Kind::serial && nest.producers_at({stage.name, level.name}).empty() &&
        (d + 1 == count
             ? level.reduces
             : axis >= 0 && stage.axes[axis].whole &&
                   as_constant(level.extent) == (d + 3 == count ? intrinsic.rows : intrinsic.cols));
  }
  if (!fits || !stage.prefetches.empty() || nest.group(stage).size() > 1) {
    fail(
        "{} must end in three plain loops with nothing else in them: blocks of {} rows and {} "
        "columns, and a reduction",
        stage.name, intrinsic.rows, intrinsic.cols);
  }
}

}  // namespace halyard::internal
