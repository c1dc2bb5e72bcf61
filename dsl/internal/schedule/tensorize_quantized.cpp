// tensorize_quantized() gives a product with an encoded input the operands that a microkernel of
// runtime/quantized.h reads, each as a stage. All of that follows from the encoding's own function.
#include "base/text.h"
#include "dsl/internal/ir/encoded.h"
#include "dsl/internal/schedule/checks.h"
#include "dsl/internal/schedule/directives.h"
#include "runtime/codes.h"

namespace halyard::internal {
namespace {

using Halide::cast;
using runtime::kStep;

std::vector<Axis> operator+(std::vector<Axis> outer, const std::vector<Axis>& inner) {
  outer.insert(outer.end(), inner.begin(), inner.end());
  return outer;
}

Axis whole_axis(const std::string& name, const Expr& extent) {
  return {.name = name, .extent = extent, .whole = true};
}

Expr variable_of(const Axis& axis) { return loop_variable(axis.name); }

// The same element with 0, or with these values, for some of its loops.
Expr at_start(const Expr& element, const std::vector<std::string>& loops) {
  std::map<std::string, Expr> zeros;
  for (const std::string& loop : loops) zeros[loop] = 0;
  return substitute_loops(zeros, element);
}

class QuantizedOperands {
 public:
  QuantizedOperands(Nest& nest, const std::string& name, int tile_rows, int depth)
      : nest_(nest), sum_(intermediate(nest, name)) {
    require_unscheduled(nest, sum_);
    match_product();
    const Axis &rows = sum_.axes.end()[-2], &cols = sum_.axes.back();
    const int lanes = nest.instance_of(nullptr).lanes;
    row_ = whole_axis("row", ir::simplify(min(rows.extent, tile_rows)));
    col_ = whole_axis("col", runtime::kAcross * lanes);
    tile_ = {"row_tile", ir::simplify(divide_up(rows.extent, tile_rows))};
    panel_ = {"panel", divide_up(cols.extent, col_.extent)};
    const int values = decoded_.encoding->values, blocks_in_slice = (depth + values - 1) / values;
    step_ = {"step", sum_.reductions[0].extent / kStep};
    block_ = {"block", sum_.reductions[0].extent / values};
    slice_ = {"slice", divide_up(block_.extent, blocks_in_slice)};
    first_block_ = variable_of(slice_) * blocks_in_slice;
    end_block_ = min(first_block_ + blocks_in_slice, block_.extent);
    tile_rows_ = tile_rows;

    const auto* until = sum_.needed.as<ir::LT>();
    const bool ends_rows = until != nullptr && as_loop(until->a) == rows.name &&
                           !ir::expr_uses_var(until->b, cols.name);
    rows_left_ =
        (ends_rows ? min(until->b, rows.extent) : rows.extent) - (variable_of(tile_) * tile_rows);
    if (ends_rows) has_rows_ = ir::LT::make(0, until->b);
  }

  std::vector<std::string> apply(bool int8) {
    const Intrinsic* intrinsic = int8 ? find_intrinsic(nest_.target, i8) : nullptr;
    if (int8 && !nest_.definition->allows_int8) fail("the algorithm does not call allow_int8()");
    if (int8 && intrinsic == nullptr) fail("{} has no instruction for int8", nest_.target.name());
    if (int8 && intrinsic->right == i8 && layout_.codes.largest > INT8_MAX) make_codes_signed();
    if (layout_.symmetric) layout_.codes.symmetric_bias = layout_.lowest;
    layout_.codes.whole = int8 && layout_.unscaled && as_widened_int8(left_).defined();
    Index operands = add_weights();
    std::ranges::copy(int8 ? add_int8_rows(intrinsic->takes_shorts) : add_float_rows(),
                      std::back_inserter(operands));

    // Halide learns what a slice needs from the reads of its first and its last element. Were
    // the last not known to follow the first, a depth of 0 would need the element -1.
    const int steps = decoded_.encoding->values / kStep;
    Index arguments = {clamp(rows_left_, 0, row_.extent), (end_block_ - first_block_) * steps,
                       row_.extent};
    const Expr last_block = max(end_block_ - 1, first_block_);
    for (const auto& [block, step] : {std::pair(first_block_, first_block_ * steps),
                                      {last_block, (last_block * steps) + steps - 1}}) {
      for (const Expr& operand : operands)
        arguments.push_back(substitute_loops({{"block", block}, {"step", step}}, operand));
    }
    Stage& sum = nest_.stage(sum_.name);
    sum.needed = {};
    sum.axes = outer() + std::vector{tile_, panel_, row_, col_};
    sum.reductions = {slice_};
    sum.writes = {
        {{}, ir::Call::make(sum.type, kQuantizedProduct, arguments, ir::Call::PureExtern)}};
    sum.reset_levels();
    std::rotate(sum.levels.end() - 4, sum.levels.end() - 1, sum.levels.end());
    QuantizedCall call{nest_.instance_of(intrinsic), {names_of(sum.axes)}};
    call.microkernel.codes = layout_.codes;
    for (const Expr& operand : operands)
      call.layouts.push_back(names_of(nest_.stage(reads_in(operand).back().name).axes));
    sum.quantized = call;

    for (Stage& consumer : nest_.stages) {
      if (std::ranges::count(consumer.inputs, sum_.name) > 0)
        fail("{} is read by plain Halide", sum_.name);
      consumer.replace_reads(sum_.name, [&](Halide::Type type, const Read& read) {
        const Expr &row = read.index.end()[-2], &col = read.index.back();
        Index index(read.index.begin(), read.index.end() - 2);
        index.insert(index.end(), {row / tile_rows_, col / col_.extent,
                                   min(row % tile_rows_, row_.extent - 1), col % col_.extent});
        return make_read(type, {sum_.name, index});
      });
    }
    if (nest_.consumers(nest_.stage(right_.name)).empty())
      nest_.stages.erase(nest_.stages.begin() + index_of(nest_.stages, right_.name));
    return made_;
  }

 private:
  void match_product() {
    const ir::Call* product =
        sum_.kind == Stage::Kind::sum ? as_multiply_add(sum_.value()) : nullptr;
    const bool plain = product != nullptr && ir::is_const_zero(product->args[2]) &&
                       sum_.type == Halide::Float(32) && sum_.axes.size() >= 2 &&
                       sum_.reductions.size() == 1 && !sum_.condition.defined();
    for (int side = 0; plain && side < 2; ++side) {
      const auto read = as_read(product->args[side]);
      const int s = read ? index_of(nest_.stages, read->name) : -1;
      if (s < 0 || !nest_.stages[s].encoding || !is_weight(*read, product->args[1 - side]))
        continue;
      right_ = *read, left_ = product->args[1 - side], decoded_ = nest_.stages[s];
    }
    if (!left_.defined())
      fail(
          "{} must sum, for each [..., row, col], the product() of a row with an encoded input's "
          "[..., col, k]",
          sum_.name);
    require_unscheduled(nest_, decoded_);
    const std::optional<EncodingLayout> layout = layout_of(*decoded_.encoding);
    if (!layout)
      fail(
          "{} cannot be packed: each 16 of its values must share a scale, and its codes must fit "
          "in 8 bits",
          decoded_.encoding->name);
    layout_ = *layout;
    for (const Axis& axis : outer()) {
      for (const char* taken : {"row_tile", "panel", "slice", "row", "col", "step", "block",
                                "group", "word", "byte", "part", "k"}) {
        if (axis.name == taken) fail("{} has an outer loop named {} already", sum_.name, taken);
      }
    }
  }

  bool is_weight(const Read& read, const Expr& other) const {
    const std::string &row = sum_.axes.end()[-2].name, &col = sum_.axes.back().name,
                      &k = sum_.reductions[0].name;
    const auto uses_inner = [&](const Expr& e) {
      return ir::expr_uses_var(e, row) || ir::expr_uses_var(e, col) || ir::expr_uses_var(e, k);
    };
    const auto from_zero = [](const Axis& axis) { return ir::is_const_zero(axis.min); };
    const Stage& decoded = nest_.stage(read.name);
    return read.index.size() >= 2 && as_loop(read.index.back()) == k &&
           as_loop(read.index.end()[-2]) == col &&
           std::none_of(read.index.begin(), read.index.end() - 2, uses_inner) &&
           !ir::expr_uses_var(other, col) && std::ranges::all_of(sum_.axes, from_zero) &&
           ir::can_prove(sum_.reductions[0].extent % decoded.encoding->values == 0 ||
                         sum_.reductions[0].extent == decoded.axes.back().extent);
  }

  // Each is packed as 128 less, in two's complement.
  void make_codes_signed() {
    layout_.lowest += 128;
    for (int& entry : layout_.codes.table) entry ^= 128;
  }

  std::vector<Axis> outer() const { return {sum_.axes.begin(), sum_.axes.end() - 2}; }

  // Those of the sum's outer loops that any of these depends on.
  std::vector<Axis> outer_in(const Index& values) const {
    std::vector<Axis> used = outer();
    std::erase_if(used, [&](const Axis& axis) {
      return std::ranges::none_of(
          values, [&](const Expr& e) { return e.defined() && ir::expr_uses_var(e, axis.name); });
    });
    return used;
  }

  // Returns a read of it at its own loops.
  Expr add(const std::string& name, const std::vector<Axis>& axes, const Expr& value,
           const Expr& needed, Stage::Kind kind = Stage::Kind::pure,
           const std::vector<Axis>& reductions = {}) {
    Stage stage;
    stage.name = name, stage.kind = kind, stage.type = value.type();
    stage.axes = axes, stage.reductions = reductions;
    stage.writes = {{{}, ir::substitute_in_all_lets(value)}};
    stage.needed = needed;
    stage.reset_levels();
    const Stage& added = insert_stage(nest_, stage, sum_.name);
    made_.push_back(added.name);
    return make_read(added.type, {added.name, added.axis_variables()});
  }

  // The codes, and then the scales and offsets. The bytes that those are made of are packed as they
  // are, so packed weights are no larger than the file's.
  Index add_weights() {
    const Encoding& encoding = *decoded_.encoding;
    const std::string input = reads_in(decoded_.value())[0].name;
    // Ahead of time, all of the input is packed; otherwise just what the sum reads.
    const Index chosen(right_.index.begin(), right_.index.end() - 2);
    const bool ahead = nest_.definition->variant.is_packed();
    Index uses = chosen, source = chosen;
    uses.push_back(has_rows_);
    std::vector<Axis> own = outer_in(uses), packed = own;
    std::map<std::string, Expr> choice;
    if (ahead) packed.assign(decoded_.axes.begin(), decoded_.axes.end() - 2);
    for (size_t i = 0; ahead && i < chosen.size(); ++i)
      choice[packed[i].name] = chosen[i], source[i] = variable_of(packed[i]);
    own.push_back(panel_), packed.push_back(panel_);
    const Expr needed = ahead ? Expr() : has_rows_;

    source.push_back(
        min((variable_of(panel_) * col_.extent) + variable_of(col_), sum_.axes.back().extent - 1));
    const auto byte_at = [&](const Expr& offset) {
      Index index = source;
      index.push_back((variable_of(block_) * encoding.bytes) + offset);
      return make_read(Halide::Int(32), {input, index});
    };
    const Axis step = whole_axis("step", encoding.values / kStep),
               word = whole_axis("word", layout_.codes.bits);
    const Expr codes =
        add(input + "_codes", packed + std::vector{block_, step, word, col_, whole_axis("byte", 4)},
            packed_byte(EncodedBlock(byte_at)), needed);

    Index offsets(layout_.header.begin(), layout_.header.end());
    const Axis field = whole_axis("byte", static_cast<int>(offsets.size()));
    const Expr header =
        offsets.empty()
            ? Expr()
            : substitute_loops(
                  choice, add(input + "_header", packed + std::vector{block_, field, col_},
                              cast<uint8_t>(byte_at(clamp(one_of(variable_of(field), offsets), 0,
                                                          encoding.bytes - 1))),
                              needed));
    const Axis group = whole_axis("group", encoding.values / layout_.codes.group),
               part = whole_axis("part", layout_.symmetric ? 1 : 2);
    const Expr scales = add(input + "_scales", own + std::vector{block_, group, part, col_},
                            scale_or_offset(header), has_rows_);
    return {at_start(substitute_loops(choice, codes), {"step", "word", "byte"}),
            at_start(scales, {"group", "part"})};
  }

  // It costs nothing once the loop is unrolled.
  static Expr one_of(const Expr& index, const Index& values) {
    Expr chosen = values.back();
    for (int i = static_cast<int>(values.size()) - 2; i >= 0; --i)
      chosen = select(index == i, values[i], chosen);
    return chosen;
  }

  Expr packed_byte(const EncodedBlock& block) const {
    const PackedCodes& codes = layout_.codes;
    Index words(codes.bits, cast<uint8_t>(0));
    for (int quad = 0; quad < runtime::kQuads; ++quad) {
      const Expr i = (loop_variable("step") * kStep) + (quad * 4) + loop_variable("byte");
      const Expr code = cast<uint8_t>(decoded_.encoding->decode(block, i).code -
                                      (codes.table.empty() ? layout_.lowest : 0));
      for (int width = 1; width <= 8; width *= 2) {
        if ((codes.bits & width) == 0) continue;
        const auto [word, shift, low_bit] = runtime::place_of(codes.bits, width, quad);
        words[word] = words[word] | (((code >> low_bit) & ((1 << width) - 1)) << shift);
      }
    }
    return one_of(loop_variable("word"), words);
  }

  Expr scale_or_offset(const Expr& header) const {
    const EncodedBlock block([&](const Expr& offset) {
      // A byte that is not in the header is in a branch that this group does not take.
      const auto found = std::ranges::find(layout_.header, as_constant(ir::simplify(offset)));
      if (found == layout_.header.end()) return Expr(0);
      return cast<int>(
          substitute_loops({{"byte", static_cast<int>(found - layout_.header.begin())}}, header));
    });
    Index groups;
    for (int i = 0; i < decoded_.encoding->values; i += layout_.codes.group) {
      const Scaled value = decoded_.encoding->decode(block, i);
      const Expr scale = cast<float>(value.scale);
      Expr offset = cast<float>(value.offset.defined() ? value.offset : 0);
      if (layout_.lowest != 0) offset = (scale * layout_.lowest) + offset;
      groups.push_back(layout_.symmetric ? scale
                                         : select(loop_variable("part") == 0, scale, offset));
    }
    return one_of(loop_variable("group"), groups);
  }

  // The left operand, at a row of a tile and a value of a step.
  Expr left_at(const Expr& k) const {
    const Axis& rows = sum_.axes.end()[-2];
    return substitute_loops(
        {{rows.name, min((variable_of(tile_) * tile_rows_) + variable_of(row_), rows.extent - 1)},
         {sum_.reductions[0].name, (variable_of(step_) * kStep) + k}},
        left_);
  }

  // Its loop over rows is not whole, so that the rows that are not needed can be skipped.
  Expr add_left(const std::string& suffix, const std::vector<Axis>& inner, const Expr& value,
                Stage::Kind kind = Stage::Kind::pure, const std::vector<Axis>& reductions = {}) {
    const Axis row{.name = row_.name, .extent = row_.extent, .bound = row_.extent};
    return add(sibling_name(sum_, "rows_" + suffix),
               outer_in({left_, rows_left_}) + std::vector{tile_, step_, row} + inner, value,
               variable_of(row) < rows_left_, kind, reductions);
  }

  Index add_float_rows() {
    const Axis k = whole_axis("k", kStep);
    return {at_start(add_left("values", {k}, left_at(variable_of(k))), {"k"})};
  }

  Index add_int8_rows(bool as_shorts) {
    using enum Stage::Kind;
    const Axis k = whole_axis("k", kStep), group = whole_axis("group", kStep / layout_.codes.group);
    const Expr x = left_at(variable_of(k));
    const bool whole = layout_.codes.whole;
    // The least peak keeps the scale a normal number.
    const Expr scales =
        add_left("scales", {},
                 whole ? 1.0f : max(add_left("peaks", {}, abs(x), maximum, {k}), 0x1p-119f) / 127);
    // The sum has the nearest whole number in its lowest bits.
    Expr code = whole ? as_widened_int8(x)
                      : cast<int8_t>(Halide::reinterpret<int>((x * (1 / scales)) + 0x1.8p23f));
    if (as_shorts) {
      // Of each four values, the even ones come first.
      const Expr at = variable_of(k);
      code = cast<int16_t>(
          substitute_loops({{"k", (at / 4 * 4) + (at % 2 * 2) + (at / 2 % 2)}}, code));
    }
    const Expr codes = add_left("codes", {k}, code);
    const Expr in_group = substitute_loops(
        {{"k", (variable_of(group) * layout_.codes.group) + variable_of(k)}}, codes);
    const Expr term =
        layout_.symmetric ? cast<int>(in_group) * layout_.lowest : cast<float>(in_group);
    const Expr sums = add_left("sums", {group}, term, sum, {whole_axis("k", layout_.codes.group)});
    return {at_start(codes, {"k"}), scales, at_start(sums, {"group"})};
  }

  Nest& nest_;
  const Stage sum_;  // as it was
  Stage decoded_;
  EncodingLayout layout_{};
  Expr left_;
  Read right_;
  Axis tile_, panel_, slice_, block_, step_, row_, col_;
  Expr first_block_, end_block_;  // of a slice
  int tile_rows_;
  Expr rows_left_, has_rows_;
  std::vector<std::string> made_;
};

std::vector<std::string> tensorize_quantized(Nest& nest, const std::string& sum,
                                             const std::string& arithmetic, int rows, int depth) {
  check_factor("depth", depth, kMaxFactor);
  check_factor("number of rows", rows, 1024);
  return QuantizedOperands(nest, sum, rows, depth)
      .apply(parse_choice("arithmetic", arithmetic, {"float", "int8"}) == 1);
}

const Declare kTensorizeQuantizedDirective("tensorize_quantized", "stage, arithmetic, rows, depth",
                                           tensorize_quantized, For::cpu);

bool is_quantized_product(const Expr& e) {
  const auto* call = e.as<ir::Call>();
  return call != nullptr && call->name == kQuantizedProduct;
}

}  // namespace

void check_quantized(const Nest& nest, const Stage& stage) {
  if (!stage.quantized) {
    for (const Write& write : stage.writes) {
      if (has_node(write.value, is_quantized_product))
        fail("a product that a microkernel computes must stay in its own stage, not in {}",
             stage.name);
    }
    return;
  }
  const auto is_plain = [&](const Level& level, const Axis& axis) {
    return level.name == axis.name && level.kind == Level::Kind::serial &&
           nest.producers_at({stage.name, level.name}).empty();
  };
  const std::vector<std::vector<std::string>>& layouts = stage.quantized->layouts;
  if (!is_quantized_product(stage.value()) || names_of(stage.axes) != layouts[0] ||
      stage.storage.slides || !stage.prefetches.empty() || nest.group(stage).size() > 1 ||
      stage.levels.size() < 3 ||
      !std::equal(stage.levels.end() - 3, stage.levels.end(), stage.axes.end() - 3, is_plain))
    fail("{} must end in the plain loops panel, row and col, which its microkernel runs",
         stage.name);
  const Index& arguments = stage.value().as<ir::Call>()->args;
  for (size_t i = 1; i < layouts.size(); ++i) {
    const auto read = as_read(arguments[i + 2]);
    const int s = read ? index_of(nest.stages, read->name) : -1;
    if (s < 0 || names_of(nest.stages[s].axes) != layouts[i] || nest.stages[s].storage.slides)
      fail("the microkernel of {} needs an operand that is stored as [{}]", stage.name,
           fmt::join(layouts[i], "]["));
  }
}

}  // namespace halyard::internal
