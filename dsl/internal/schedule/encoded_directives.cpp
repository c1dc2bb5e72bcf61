// The directives for a GPU's products with an encoded input. Both follow from the encoding's own
// function.
#include "base/text.h"
#include "dsl/internal/ir/encoded.h"
#include "dsl/internal/ir/factors.h"
#include "dsl/internal/schedule/directives.h"

namespace halyard::internal {
namespace {

EncodingLayout checked_layout(const Stage& decoded) {
  if (!decoded.encoding) fail("{} does not decode an input", decoded.name);
  const std::optional<EncodingLayout> layout = layout_of(*decoded.encoding);
  if (!layout || decoded.type != Halide::Float(32)) {
    fail(
        "{} must be decoded to f32, with a scale for each 16 values or more, and codes of up to 8 "
        "bits",
        decoded.encoding->name);
  }
  return *layout;
}

// Rows lie in panels of 16. Four lanes share a row, and each has a quarter of every group, as the
// tensor cores take it. The bits of the codes lie in planes of 8, 4, 2 or 1. In a plane's word, a
// lane's even codes are in the low half, and its odd ones in the high half.
class Repacking {
 public:
  Repacking(Nest& nest, const std::string& name)
      : nest_(nest), decoded_(intermediate(nest, name)), layout_(checked_layout(decoded_)) {
    require_unscheduled(nest, decoded_);
    input_ = reads_in(decoded_.value())[0].name;
    if (decoded_.axes.size() < 2 || nest.definition->readable(input_) < 0)
      fail("{} must read the rows of an input", name);
  }

  std::vector<std::string> apply() {
    const PackedCodes& codes = layout_.codes;
    const Expr col = loop_variable(decoded_.axes.back().name);
    const Expr lane = col / quarter() % kLanes,
               slot = (col / codes.group * quarter()) + (col % quarter());
    Expr word;
    for (int width = 8, low_bit = 0; width >= 1; width /= 2) {
      if ((codes.bits & width) == 0) continue;
      const int slots = 32 / width;
      const Expr own = add_plane(width, low_bit, slot / slots, lane) >>
                       Halide::cast<uint32_t>(slot % slots / 2 * width);
      const Expr below(0x10001U * ((1U << low_bit) - 1));
      word = low_bit == 0 ? own : (word & below) | ((own << low_bit) & ~below);
      low_bit += width;
    }
    const Expr index = Halide::cast<int>(word >> Halide::cast<uint32_t>(col % 2 * 16)) & 15;
    const Scaled value =
        encoding().decode(add_header(col / encoding().values), col % encoding().values);
    const Expr code = codes.table.empty() ? make_code(word, col % 2, codes.bits, layout_.lowest)
                                          : Halide::cast<float>(look_up(value.table, index));
    const Expr scaled = code * Halide::cast<float>(value.scale);
    nest_.stage(decoded_.name).writes[0].value = ir::substitute_in_all_lets(
        value.offset.defined() ? scaled + Halide::cast<float>(value.offset) : scaled);
    return made_;
  }

 private:
  static constexpr int kPanel = 16, kLanes = 4;

  const Encoding& encoding() const { return *decoded_.encoding; }
  int quarter() const { return layout_.codes.group / kLanes; }
  const Axis& rows() const { return decoded_.axes.end()[-2]; }

  // In the terms of a packed stage.
  Expr byte_at(const Expr& block, const Expr& offset) const {
    Index index = decoded_.axis_variables();
    index.end()[-2] =
        min((loop_variable("panel") * kPanel) + loop_variable("row"), rows().extent - 1);
    index.back() = (block * encoding().bytes) + offset;
    return make_read(Halide::Int(32), {input_, index});
  }

  // Its axes are the input's outer ones, the panel, and these. Returns the element for a row of the
  // input, without those.
  Read add(Stage stage, const std::vector<Axis>& inner, const Expr& value) {
    stage.type = value.type();
    stage.axes.assign(decoded_.axes.begin(), decoded_.axes.end() - 2);
    Index index = stage.axis_variables();
    index.push_back(loop_variable(rows().name) / kPanel);
    stage.axes.push_back({"panel", divide_up(rows().extent, kPanel)});
    stage.axes.insert(stage.axes.end(), inner.begin(), inner.end());
    stage.writes = {{{}, ir::substitute_in_all_lets(value)}};
    stage.reset_levels();
    return {made_.emplace_back(insert_stage(nest_, stage, decoded_.name).name), index};
  }

  Expr add_plane(int width, int low_bit, const Expr& word, const Expr& lane) {
    const int slots = 32 / width;
    const Expr depth = decoded_.axes.back().extent, own = loop_variable("slot"),
               slot = (loop_variable("word") * slots) + own;
    const Expr col = min((slot / quarter() * layout_.codes.group) +
                             (loop_variable("lane") * quarter()) + (slot % quarter()),
                         depth - 1);
    const EncodedBlock block(
        [&](const Expr& offset) { return byte_at(col / encoding().values, offset); });
    const Expr code = encoding().decode(block, col % encoding().values).code -
                      (layout_.codes.table.empty() ? layout_.lowest : 0);

    Stage plane;
    plane.name = fmt::format("{}_codes{}", input_, width);
    plane.kind = Stage::Kind::sum;
    plane.reductions = {{"slot", slots}};
    Read read =
        add(plane, {{"word", divide_up(depth, slots * kLanes)}, {"row", kPanel}, {"lane", kLanes}},
            (Halide::cast<uint32_t>(code >> low_bit) & ((1 << width) - 1))
                << Halide::cast<uint32_t>((own % 2 * 16) + (own / 2 * width)));
    read.index.insert(read.index.end(), {word, loop_variable(rows().name) % kPanel, lane});
    return make_read(Halide::UInt(32), read);
  }

  // The bytes that the scales and offsets are made of stay as they are, in pairs.
  EncodedBlock add_header(const Expr& block) {
    if (layout_.header.empty()) return EncodedBlock([](const Expr&) { return Expr(0); });
    std::vector<int> pairs;
    for (const int offset : layout_.header) {
      if (pairs.empty() || pairs.back() != offset / 2) pairs.push_back(offset / 2);
    }
    // From a place in that list to its pair, or back.
    const auto across_gaps = [=](const Expr& from, bool back) {
      Expr to = from + (back ? -pairs[0] : pairs[0]);
      for (int i = 1; i < std::ssize(pairs); ++i) {
        const int gap = pairs[i] - pairs[i - 1] - 1;
        if (gap > 0) to += select(from >= (back ? pairs[i] : i), back ? -gap : gap, 0);
      }
      return to;
    };
    const Expr first = 2 * across_gaps(loop_variable("pair"), false), own = loop_variable("block");
    const int count = static_cast<int>(pairs.size());
    Stage header;
    header.name = input_ + "_header";
    const Read start =
        add(header,
            {{"block", decoded_.axes.back().extent / encoding().values},
             {"pair", count},
             {"row", kPanel}},
            Halide::cast<uint16_t>(byte_at(own, first) +
                                   (byte_at(own, min(first + 1, encoding().bytes - 1)) * 256)));

    const auto pair_at = [=, this](const Expr& offset) {
      Read read = start;
      read.index.insert(read.index.end(),
                        {block, clamp(across_gaps(offset / 2, true), 0, count - 1),
                         loop_variable(rows().name) % kPanel});
      return Halide::cast<int>(make_read(Halide::UInt(16), read));
    };
    const auto byte = [=](const Expr& offset) {
      return (pair_at(offset) >> Halide::cast<uint32_t>(offset % 2 * 8)) & 255;
    };
    return EncodedBlock(byte, [=](const Expr& offset) {
      return ir::can_prove(offset % 2 == 0) ? pair_at(offset)
                                            : byte(offset) + (byte(offset + 1) * 256);
    });
  }

  Nest& nest_;
  const Stage decoded_;  // as it was
  EncodingLayout layout_;
  std::string input_;
  std::vector<std::string> made_;
};

std::vector<std::string> repack(Nest& nest, const std::string& name) {
  return Repacking(nest, name).apply();
}

// The sum of x * (code * scale + offset) is, for each group, that of x * code times the scale, and
// that of x times the offset. Codes are exact in 16 bits, so the weights are not rounded.
std::vector<std::string> factor_scales(Nest& nest, const std::string& name) {
  const Stage sum = intermediate(nest, name);
  require_unscheduled(nest, sum);
  const auto is_decoded = [&](const Expr& e) {
    const int s = index_of(nest.stages, as_read(e).value_or(Read{}).name);
    return s >= 0 && nest.stages[s].encoding;
  };
  std::array<Expr, 2> factors = factors_along(sum, "");
  if (is_decoded(factors[0])) std::swap(factors[0], factors[1]);
  const Read weight = as_read(factors[1]).value_or(Read{});
  if (sum.kind != Stage::Kind::sum || sum.reductions.size() != 1 || sum.condition.defined() ||
      !is_decoded(factors[1]) || as_loop(weight.index.back()) != sum.reductions[0].name ||
      !same_value(sum.reductions[0].extent, nest.stage(weight.name).axes.back().extent))
    fail("{} must sum products with the whole rows of an encoded input", name);
  const Stage decoded = nest.stage(weight.name);
  require_unscheduled(nest, decoded);
  if (index_of(sum.axes, "group") >= 0) fail("{} has a loop named group already", name);

  const int size = checked_layout(decoded).codes.group;
  const Axis term{sum.reductions[0].name, size}, group{"group", sum.reductions[0].extent / size};
  const auto at_term = [&](const Expr& e, const Expr& i) {
    return substitute_loops({{term.name, (loop_variable(group.name) * size) + i}}, e);
  };
  const Expr value = substitute_loops(decoded.axes_at(weight.index), decoded.value());
  const auto* with_offset = value.as<ir::Add>();
  const auto* scaled = (with_offset != nullptr ? with_offset->a : value).as<ir::Mul>();
  if (scaled == nullptr) fail("{} has been changed", decoded.name);

  std::vector<std::string> made;
  const auto add = [&](const char* title, const Expr& factor) {
    Stage stage = sum;
    stage.name = sibling_name(sum, title);
    stage.axes.insert(stage.axes.begin(), group);
    stage.reductions = {term};
    stage.needed = {};
    stage.writes[0].value =
        at_term(make_multiply_add(factors[0], factor, 0.0f), loop_variable(term.name));
    stage.reset_levels();
    made.push_back(insert_stage(nest, stage, name).name);
    return make_read(sum.type, {made.back(), stage.axis_variables()});
  };
  const DType type = exact_type(nest, factors[0]).value_or(f32);
  const Expr dots = add("dots", bytes_of(type) == 2 ? make_rounding({type, scaled->a}) : scaled->a);
  const Expr offsets =
      with_offset != nullptr ? add("totals", 1.0f) * at_term(with_offset->b, 0) : 0.0f;

  Stage& own = nest.stage(name);
  own.reductions = {group};
  own.writes[0].value = make_multiply_add(dots, at_term(scaled->b, 0), offsets);
  own.reset_levels();
  if (nest.consumers(nest.stage(decoded.name)).empty())
    nest.stages.erase(nest.stages.begin() + index_of(nest.stages, decoded.name));
  return made;
}

const Declare kRepackDirective("repack", "stage", repack, For::gpu);
const Declare kFactorScalesDirective("factor_scales", "sum", factor_scales, For::gpu);

}  // namespace
}  // namespace halyard::internal
