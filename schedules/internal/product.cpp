#include "schedules/internal/product.h"

#include "base/text.h"
#include "dsl/internal/schedule/directives.h"

namespace halyard::internal {
namespace {

ProductShape shape_of(const Schedule& s, const Name& sum) {
  const auto shape = as_product(nest_of(s), stage_of(s, sum));
  if (!shape)
    fail(
        "{} is not a product of matrices: it must sum, with no where(), the product of two tensors "
        "or stages that are indexed by its loops",
        sum.text());
  return *shape;
}

}  // namespace

Product::Product(Schedule& s, const Name& output, const Name& sum)
    : sum(s.get_loops()[sum]), output(s.get_loops()[output]), shape(shape_of(s, sum)), s_(s) {
  if (find_output_loops()) return;
  this->output = s.buffer(sum);
  find_output_loops();
}

bool Product::find_output_loops() {
  const Nest& nest = nest_of(s_);
  const Stage &own = nest.stage(sum.text()), &reader = nest.stage(output.text());
  const std::vector<const Stage*> consumers = nest.consumers(own);
  if (consumers != std::vector{&reader} || reader.reduces() || !is_unscheduled(nest, reader))
    return false;
  const std::vector<std::string> loops = indexing_loops(nest, reader).at(own.name);
  output_rows = loops[index_of(own.axes, shape.rows)];
  output_cols = loops.back();
  repeating.clear();
  for (const Axis& axis : reader.axes) {
    if (std::ranges::count(loops, axis.name) == 0 && is_short(axis.extent))
      repeating.push_back(axis.name);
  }
  const int fastest =
      reader.tensor >= 0 ? nest.fastest_axis(nest.definition->operands[reader.tensor].name) : -1;
  stores_along_cols =
      fastest < 0 || ir::expr_uses_var(reader.writes[0].index[fastest], output_cols);
  return !output_rows.empty() && !output_cols.empty() && output_rows != output_cols;
}

Product::Operand Product::staged(const Read& read, const std::string& side) {
  const Nest& nest = nest_of(s_);
  const bool own = !is_input(read) && nest.stage(read.name).kind == Stage::Kind::pure &&
                   nest.consumers(nest.stage(read.name)).size() == 1 &&
                   is_unscheduled(nest, nest.stage(read.name));
  // A GPU's tile is in one thread block, so no other sum can share it.
  const bool apart =
      nest.target.is_gpu() && std::ranges::count_if(nest.stages, [&](const Stage& other) {
                                return other.consumes(read.name);
                              }) > 1;
  const StageLoops stage = own     ? s_.get_loops()[read.name]
                           : apart ? s_.buffer(read.name, sum)
                                   : s_.buffer(read.name);
  const auto axis = [&](const std::string& loop) {
    return stage_of(s_, stage)
        .axes[std::ranges::find(read.index, loop, as_loop) - read.index.begin()]
        .name;
  };
  Operand operand{stage, axis(side), {}};
  for (const std::string& loop : shape.depth) operand.depth.push_back(axis(loop));
  return operand;
}

DType Product::type_of(const Read& operand) const {
  const Nest& nest = nest_of(s_);
  if (is_input(operand))
    return nest.definition->operands[nest.definition->readable(operand.name)].dtype;
  const Stage& stage = nest.stage(operand.name);
  const auto copied = stage.kind == Stage::Kind::pure ? as_read(stage.value()) : std::nullopt;
  return copied && is_input(*copied) ? type_of(*copied) : stage.stored_type().value_or(f32);
}

}  // namespace halyard::internal
