// flatten() makes one padded loop of two that a product sums over. A convolution of few channels
// can then fill a matrix unit, with a whole line of its filter at a time.
#include "base/text.h"
#include "dsl/internal/ir/sizes.h"
#include "dsl/internal/schedule/directives.h"

namespace halyard::internal {
namespace {

class Flattening {
 public:
  Flattening(Nest& nest, Axis outer, Axis inner, int pitch, int multiple)
      : nest_(nest),
        outer_(std::move(outer)),
        inner_(std::move(inner)),
        pitch_(pitch),
        length_(outer_.extent * pitch),
        flat{inner_.name, divide_up(length_, multiple) * multiple} {}

  // Both operands are zero in the padding, so that no infinity is multiplied by zero.
  void redefine(const std::string& name) {
    Stage operand = nest_.stage(name);
    const std::string across = operand.axes.end()[-2].name, along = operand.axes.back().name;
    const Expr index = loop_variable(along), inside = index < length_;
    Expr value = through_lines(operand, across, along);
    if (value.defined()) {
      value = select(inside, value, 0);
    } else {
      value = select(
          inside && exists(index),
          substitute_loops({{across, min(index, length_ - 1) / pitch_}, {along, element(index)}},
                           operand.value()),
          0);
    }
    operand.writes[0].value = value;
    operand.axes.pop_back();
    operand.axes.back() = {along, flat.extent};
    operand.needed = {};
    operand.reset_levels();
    nest_.stage(name) = operand;
  }

 private:
  Expr exists(const Expr& index) const { return index % pitch_ < inner_.extent; }
  Expr element(const Expr& index) const { return min(index % pitch_, inner_.extent - 1); }

  // If the operand is a window that slides over another stage, that stage is flattened too, into a
  // new one. A window is then a dense run of it.
  Expr through_lines(const Stage& operand, const std::string& across, const std::string& along) {
    auto read = as_read(operand.value());
    if (!read || nest_.definition->readable(read->name) >= 0 || read->index.size() < 2 ||
        read->component > 0)
      return {};
    const Stage& image = nest_.stage(read->name);
    const Expr column = read->index.end()[-2], start = substitute_loops({{across, 0}}, column);
    const bool slides =
        same_value(without_hints(column), without_hints(start) + loop_variable(across)) &&
        same_value(read->index.back(), loop_variable(along));
    read->index.pop_back();
    read->index.back() = start;
    const auto moves = [&](const Expr& e) {
      return ir::expr_uses_var(e, across) || ir::expr_uses_var(e, along);
    };
    const Axis& columns = image.axes.end()[-2];
    if (!slides || std::ranges::any_of(read->index, moves) || !ir::is_const_zero(columns.min))
      return {};

    Stage lines;
    lines.name = sibling_name(image, "lines");
    lines.type = image.type;
    lines.axes.assign(image.axes.begin(), image.axes.end() - 2);
    Index at = lines.axis_variables();
    lines.axes.push_back({"place", (columns.extent * pitch_) + (flat.extent - length_)});
    const Expr place = loop_variable("place");
    at.insert(at.end(), {min(likely(place / pitch_), columns.extent - 1), element(place)});
    lines.writes = {{{}, select(exists(place), make_read(image.type, {image.name, at}), 0)}};
    lines.reset_levels();
    read->index.back() = (pitch_ * start) + loop_variable(along);
    return make_read(lines.type, {insert_stage(nest_, lines, operand.name).name, read->index});
  }

  Nest& nest_;
  Axis outer_, inner_;
  int pitch_;
  Expr length_;

 public:
  const Axis flat;
};

Place flatten(Nest& nest, const Place& outer, const Place& inner, int pitch, int multiple) {
  check_factor("pitch", pitch, kMaxFactor);
  check_factor("multiple", multiple, kMaxFactor);
  Stage sum = nest.stage(outer.stage);
  require_unscheduled(nest, sum);
  const ir::Call* product = sum.kind == Stage::Kind::sum ? as_multiply_add(sum.value()) : nullptr;
  const size_t count = sum.reductions.size();
  if (product == nullptr || !ir::is_const_zero(product->args[2]) || sum.condition.defined() ||
      inner.stage != outer.stage || count < 2 || sum.reductions[count - 2].name != outer.loop ||
      sum.reductions[count - 1].name != inner.loop)
    fail("expected the last two loops of a sum of product()s, with no where()");
  if (constant_bound(nest.definition->bounded_on_path(sum.reductions.back().extent))
          .value_or(INT64_MAX) > pitch)
    fail("{} may run more than {} times: give the operator a path that bounds it", inner.text(),
         pitch);

  Flattening flattening(nest, sum.reductions[count - 2], sum.reductions[count - 1], pitch,
                        multiple);
  Index operands;
  for (const int side : {0, 1}) {
    Read read = as_read(product->args[side]).value_or(Read{});
    const auto moves = [&](const Expr& e) {
      return ir::expr_uses_var(e, outer.loop) || ir::expr_uses_var(e, inner.loop);
    };
    const int s = nest.definition->readable(read.name) < 0 ? index_of(nest.stages, read.name) : -1;
    if (s < 0 || std::ranges::count_if(read.index, moves) != 2 ||
        as_loop(read.index.end()[-2]) != outer.loop || as_loop(read.index.back()) != inner.loop ||
        nest.stages[s].kind != Stage::Kind::pure || nest.consumers(nest.stages[s]).size() > 1 ||
        index_of(reads_in(product->args[1 - side]), read.name) >= 0)
      fail(
          "each operand must be a pointwise stage of its own, whose last two indices are those "
          "loops");
    require_unscheduled(nest, nest.stages[s]);
    flattening.redefine(read.name);
    read.index.erase(read.index.end() - 2);
    operands.push_back(make_read(sum.type, read));
  }
  sum.writes[0].value = make_multiply_add(operands[0], operands[1], product->args[2]);
  sum.reductions.pop_back();
  sum.reductions.back() = flattening.flat;
  sum.reset_levels();
  nest.stage(sum.name) = sum;
  return inner;
}

const Declare kFlattenDirective("flatten", "outer, inner, pitch, multiple", flatten);

}  // namespace

}  // namespace halyard::internal
