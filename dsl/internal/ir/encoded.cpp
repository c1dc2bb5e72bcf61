#include "dsl/internal/ir/encoded.h"

#include <bit>

#include "base/text.h"
#include "runtime/codes.h"

namespace halyard::internal {
namespace {

const std::string kByte = "byte";

// Value i of a block whose bytes are unknown, with its constants folded.
Scaled decode_unknown(const Encoding& encoding, int i) {
  const EncodedBlock block([](const Expr& offset) {
    return Halide::cast<int>(
        ir::Call::make(Halide::UInt(8), kByte, {offset}, ir::Call::PureExtern));
  });
  Scaled value = encoding.decode(block, i);
  for (Expr* part : {&value.code, &value.scale, &value.offset})
    *part = part->defined() ? ir::substitute_in_all_lets(ir::simplify(*part)) : 0.0f;
  return value;
}

}  // namespace

Expr as_widened_int8(const Expr& value) {
  const auto* widened = value.as<ir::Cast>();
  return widened != nullptr && widened->value.type() == Halide::Int(8) ? widened->value : Expr();
}

// Four entries fit in a word, so this needs no memory and few selects.
Expr look_up(const std::vector<int>& table, const Expr& index) {
  const auto fits = [](int entry) { return entry == static_cast<int8_t>(entry); };
  if (table.size() != 16 || !std::ranges::all_of(table, fits))
    fail("an encoding's table must have 16 entries from -128 to 127");
  std::array<uint32_t, 4> words{};
  for (size_t i = 0; i < table.size(); ++i) words[i / 4] |= (table[i] & 0xffU) << (i % 4 * 8);
  const Expr word = select(index < 8, select(index < 4, Expr(words[0]), Expr(words[1])),
                           select(index < 12, Expr(words[2]), Expr(words[3])));
  return Halide::cast<int>(Halide::cast<int8_t>(word >> Halide::cast<uint32_t>(index % 4 * 8)));
}

Expr make_code(const Expr& word, const Expr& half, int bits, int lowest) {
  return ir::Call::make(Halide::Float(32), kCode, {word, half, bits, lowest}, ir::Call::PureExtern);
}

std::optional<EncodingLayout> layout_of(const Encoding& encoding) {
  if (encoding.values % runtime::kStep != 0) return {};
  int group = runtime::kStep;
  ir::ConstantInterval range;
  std::set<int> header;
  bool known = true, symmetric = true, unscaled = true;
  Scaled last;
  for (int i = 0; i < encoding.values; ++i) {
    const Scaled value = decode_unknown(encoding, i);
    const ir::ConstantInterval own = ir::constant_integer_bounds(value.code);
    range = i == 0 ? own : ir::ConstantInterval::make_union(range, own);
    if (i > 0 &&
        !(ir::graph_equal(value.scale, last.scale) && ir::graph_equal(value.offset, last.offset)))
      group = std::gcd(group, i);
    for_each_node(value.scale + value.offset, [&](const Expr& node) {
      const auto* call = node.as<ir::Call>();
      if (call == nullptr || call->name != kByte) return;
      const std::optional<int> offset = as_constant(call->args[0]);
      known = known && offset && *offset >= 0 && *offset < encoding.bytes;
      header.insert(offset.value_or(0));
    });
    known = known && (i == 0 || value.table == last.table);
    symmetric = symmetric && ir::is_const_zero(value.offset);
    unscaled = unscaled && symmetric && ir::is_const_one(value.scale);
    last = value;
  }
  // A stage cannot be empty.
  if (!known || (header.empty() && !unscaled) || group < 16 || !range.is_bounded() ||
      range.max - range.min > 255)
    return {};

  EncodingLayout layout{{4, 0, group, last.table},
                        static_cast<int>(range.min),
                        {header.begin(), header.end()},
                        symmetric,
                        unscaled};
  PackedCodes& codes = layout.codes;
  if (codes.table.empty()) {
    codes.largest = std::max(static_cast<int>(range.max - range.min), 1);
    codes.bits = static_cast<int>(std::bit_width(static_cast<unsigned>(codes.largest)));
    return layout;
  }
  if (range.min < 0 || range.max >= std::ssize(codes.table)) return {};
  layout.lowest = std::ranges::min(codes.table);
  for (int& entry : codes.table) entry -= layout.lowest;
  codes.largest = std::max(std::ranges::max(codes.table), 1);
  return layout;
}

}  // namespace halyard::internal
