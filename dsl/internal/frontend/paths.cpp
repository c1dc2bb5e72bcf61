// The part of Builder that declares paths, and tells a kernel what its path says of the sizes.
#include "dsl/internal/frontend/builder.h"

namespace halyard::internal {
namespace {

void drop_axis(std::vector<Stage>& stages, Stage& stage, size_t axis) {
  const auto position = static_cast<ptrdiff_t>(axis);
  stage.rewrite_expressions(
      [&](const Expr& e) { return substitute_loops({{stage.axes[axis].name, 0}}, e); });
  stage.axes.erase(stage.axes.begin() + position);
  if (stage.kind == Stage::Kind::store) return;
  for (Stage& consumer : stages) {
    consumer.replace_reads(stage.name, [&](Halide::Type type, Read read) {
      read.index.erase(read.index.begin() + position);
      return make_read(type, read);
    });
  }
}

}  // namespace

std::string Builder::add_paths(const Op& op, std::vector<Op::Path> paths) {
  check_words(kPathName, names_of(paths));
  std::string last = paths.back().name;
  const int own = static_cast<int>(paths.size()) - 1;
  if (const auto more = schedule_paths ? schedule_paths(op) : std::vector<Op::Path>{};
      !more.empty()) {
    if (more.back().name != last)
      fail("the last of the schedules' paths must be {}, as in the algorithm", last);
    paths.insert(paths.end() - 1, more.begin(), more.end() - 1);
  }
  const std::vector<std::string> names = names_of(paths);
  check_words(kPathName, names);
  Expr number;
  for (int i = static_cast<int>(paths.size()); i-- > 0;) {
    if (paths[i].condition.defined() != number.defined())
      fail("the last path has no condition, and each of the others has one");
    number = number.defined() ? select(paths[i].condition, i, number) : i;
  }

  add_derived(kPathName, number);
  runtime::Derived& derived = signature.derived[signature.derived.count - 1];
  derived.words = writer.words(names);
  const auto [place, chosen] = add_selector({kPathName, names}, static_cast<int>(names.size()) - 1);
  derived.selector = place;
  if (definition.variant.falls_back) return last;
  definition.path_condition = paths[chosen].condition;
  on_schedule_path_ = chosen >= own;
  return on_schedule_path_ ? last : names[chosen];
}

// With `size == n`, the size becomes a constant, and a loop that then runs once is dropped.
void Builder::apply_path_condition() {
  const auto known = [&](const Expr& e) { return definition.on_path(e); };
  // Plain Halide expects the axes that the algorithm gave.
  if (std::ranges::count(definition.stages, Stage::Kind::halide, &Stage::kind) > 0) return;
  for (Stage& stage : definition.stages) {
    stage.rewrite_expressions(known);
    for (Axis& axis : stage.reductions) axis.extent = known(axis.extent);
    for (size_t i = stage.axes.size(); i-- > 0;) {
      Axis& axis = stage.axes[i];
      const Expr extent = known(axis.extent);
      if (extent.same_as(axis.extent)) continue;
      axis.extent = ir::simplify(extent);
      if (ir::is_const_one(axis.extent) && ir::is_const_zero(axis.min) &&
          axis.name != stage.scanned)
        drop_axis(definition.stages, stage, i);
    }
    stage.reset_levels();
  }
}

}  // namespace halyard::internal
