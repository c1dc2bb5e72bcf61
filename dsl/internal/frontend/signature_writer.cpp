#include "dsl/internal/frontend/signature_writer.h"

#include <bit>
#include <cstring>

#include "base/scanner.h"
#include "dsl/internal/ir/definition.h"

namespace halyard::internal {
namespace {

using runtime::kNone;
using runtime::Opcode;

// The value of the one unknown in `e`, if `e` equals `value`. The runtime checks the answer.
Expr solve(const Expr& e, const std::string& unknown, const Expr& value) {
  const auto has = [&](const Expr& part) { return symbols_in(part).contains(unknown); };
  if (as_symbol(e) == unknown) return value;
  if (const auto* op = e.as<ir::Add>(); op != nullptr && has(op->a) != has(op->b)) {
    return has(op->a) ? solve(op->a, unknown, value - op->b) : solve(op->b, unknown, value - op->a);
  }
  if (const auto* op = e.as<ir::Mul>(); op != nullptr && has(op->a) != has(op->b)) {
    // With a factor of 0, the axis is empty and any value will do.
    const Expr& factor = has(op->a) ? op->b : op->a;
    return solve(has(op->a) ? op->a : op->b, unknown,
                 ir::is_const(factor) ? value / factor : select(factor == 0, 0, value / factor));
  }
  if (const auto* op = e.as<ir::Sub>(); op != nullptr && !has(op->b)) {
    return solve(op->a, unknown, value + op->b);
  }
  if (const auto* op = e.as<ir::Div>(); op != nullptr && !has(op->b)) {
    return solve(op->a, unknown, value * op->b);
  }
  fail("cannot work out {} from an axis of {}", unknown, to_text(e));
}

std::string spelling(const Expr& e) {
  std::string text = to_text(e);
  for (size_t at = 0; (at = text.find("//", at)) != std::string::npos;) text.erase(at, 1);
  return text;
}

}  // namespace

SignatureWriter::SignatureWriter(runtime::Signature& signature, const std::string& name)
    : signature_(signature) {
  signature_.name = text(name);
  // Users cannot name a symbol that has a dot.
  for (Id id = 0; id < runtime::kFirstSymbol; ++id) {
    symbol(id == runtime::kRows ? kRowsName : fmt::format("{}.{}", kRowsName, id), false);
  }
}

runtime::Id SignatureWriter::text(std::string_view text) {
  const Id id = signature_.texts.count;
  for (const char c : text) append(signature_.texts, c, "characters in names and messages");
  append(signature_.texts, '\0', "characters in names and messages");
  return id;
}

runtime::Id SignatureWriter::words(const std::vector<std::string>& words) {
  const Id first = signature_.texts.count;
  for (const std::string& word : words) text(word);
  return first;
}

runtime::Id SignatureWriter::constant(double value) {
  const auto bits = std::bit_cast<runtime::Constant>(value);
  const auto* known = std::ranges::find(signature_.constants, bits);
  if (known != signature_.constants.end())
    return static_cast<Id>(known - signature_.constants.begin());
  return append(signature_.constants, bits, "constants in the signature");
}

runtime::Id SignatureWriter::symbol(const std::string& name, bool is_real) {
  if (find_symbol(name) != kNone) fail("{} already names a dimension or a parameter", quote(name));
  return append(signature_.symbols, {text(name), is_real}, "dimensions and parameters");
}

runtime::Id SignatureWriter::find_symbol(const std::string& name) const {
  for (Id id = 0; id < signature_.symbols.count; ++id) {
    if (name == signature_.text(signature_.symbols[id].name)) return id;
  }
  return kNone;
}

runtime::Id SignatureWriter::add_node(runtime::Node node) {
  for (Id id = 0; id < signature_.nodes.count; ++id) {
    if (std::memcmp(&signature_.nodes[id], &node, sizeof node) == 0) return id;
  }
  return append(signature_.nodes, node, "terms in shapes and rules");
}

runtime::Id SignatureWriter::node(const Expr& e) {
  const auto leaf = [&](Opcode opcode, Id id) { return add_node({opcode, id, kNone, kNone}); };
  const auto binary = [&](Opcode opcode, const Expr& a, const Expr& b) {
    return add_node({opcode, node(a), node(b), kNone});
  };
  if (const std::string name = as_symbol(e); !name.empty()) {
    return leaf(Opcode::symbol, find_symbol(name));
  }
  if (const auto v = ir::as_const_int(e))
    return leaf(Opcode::constant, constant(static_cast<double>(*v)));
  if (const auto v = ir::as_const_uint(e))
    return leaf(Opcode::constant, constant(static_cast<double>(*v)));
  if (const auto v = ir::as_const_float(e)) return leaf(Opcode::constant, constant(*v));
  if (const auto* op = e.as<ir::Cast>();
      op != nullptr && (e.type().is_float() || !op->value.type().is_float())) {
    return node(op->value);
  }
  if (const auto* op = e.as<ir::Add>()) return binary(Opcode::add, op->a, op->b);
  if (const auto* op = e.as<ir::Sub>()) return binary(Opcode::subtract, op->a, op->b);
  if (const auto* op = e.as<ir::Mul>()) return binary(Opcode::multiply, op->a, op->b);
  if (const auto* op = e.as<ir::Div>()) {
    return binary(e.type().is_float() ? Opcode::divide : Opcode::floor_divide, op->a, op->b);
  }
  if (const auto* op = e.as<ir::Mod>()) return binary(Opcode::modulo, op->a, op->b);
  if (const auto* op = e.as<ir::Min>()) return binary(Opcode::min, op->a, op->b);
  if (const auto* op = e.as<ir::Max>()) return binary(Opcode::max, op->a, op->b);
  if (const auto* op = e.as<ir::EQ>()) return binary(Opcode::equal, op->a, op->b);
  if (const auto* op = e.as<ir::NE>()) return node(!(op->a == op->b));
  if (const auto* op = e.as<ir::LT>()) return binary(Opcode::less, op->a, op->b);
  if (const auto* op = e.as<ir::LE>()) return binary(Opcode::less_equal, op->a, op->b);
  if (const auto* op = e.as<ir::GT>()) return binary(Opcode::less, op->b, op->a);
  if (const auto* op = e.as<ir::GE>()) return binary(Opcode::less_equal, op->b, op->a);
  if (const auto* op = e.as<ir::And>()) return binary(Opcode::both, op->a, op->b);
  if (const auto* op = e.as<ir::Or>()) return binary(Opcode::either, op->a, op->b);
  if (const auto* op = e.as<ir::Not>()) return leaf(Opcode::negate, node(op->a));
  if (const auto* op = e.as<ir::Select>()) {
    return add_node(
        {Opcode::select, node(op->condition), node(op->true_value), node(op->false_value)});
  }
  fail("{} cannot be checked before a call: use arithmetic on dimensions and parameters",
       to_text(e));
}

Expr SignatureWriter::lookup(const std::string& name) const {
  std::vector<std::string> known;
  for (const runtime::Symbol& symbol : signature_.symbols) {
    const std::string candidate = signature_.text(symbol.name);
    if (symbol.is_real != 0 || candidate.find('.') != std::string::npos) continue;
    if (candidate == name) return make_symbol(name);
    known.push_back(candidate);
  }
  throw Error(unknown("dimension", name, known));
}

Expr SignatureWriter::parse_size(const std::string& text) const {
  // An element of a list has brackets in its name.
  if (find_symbol(text) != kNone) return lookup(text);
  Scanner scanner(text);
  Expr size = scanner.arithmetic<Expr>([&](const std::string& name) { return lookup(name); });
  if (!scanner.at_end()) scanner.expected("an operator");
  return size;
}

Shape SignatureWriter::parse_shape(const std::string& text, bool new_dimensions) const {
  const auto dimension = [&](const std::string& name) {
    return new_dimensions && find_symbol(name) == kNone ? make_symbol(name) : lookup(name);
  };
  Shape shape;
  Scanner scanner(text);
  scanner.expect("[");
  shape.has_rows = scanner.accept("...");
  for (bool first = !shape.has_rows; !scanner.accept("]"); first = false) {
    if (!first && !scanner.accept(",")) scanner.expected("',' or ']'");
    shape.extents.push_back(scanner.arithmetic<Expr>(dimension));
    shape.first_is_optional |= first && scanner.accept("?");
  }
  if (!scanner.at_end()) scanner.expected("nothing after ']'");
  return shape;
}

void SignatureWriter::set_axes(runtime::TensorSpec& spec, const Shape& shape) {
  spec.has_rows = shape.has_rows;
  for (const Expr& extent : shape.extents) {
    const bool optional = shape.first_is_optional && spec.axes.count == 0;
    runtime::AxisSpec axis{text(spelling(extent) + (optional ? "?" : "")), kNone, kNone, kNone,
                           optional};
    for (const std::string& name : symbols_in(extent)) {
      if (find_symbol(name) != kNone) continue;
      if (axis.binds != kNone)
        fail("the axis {} has more than one new dimension", spelling(extent));
      axis.binds = symbol(name, false);
    }
    if (axis.binds != kNone && as_symbol(extent).empty()) {
      const auto name = [&](Id id) { return signature_.text(signature_.symbols[id].name); };
      axis.solution = node(solve(extent, name(axis.binds), make_symbol(name(runtime::kExtent))));
    }
    if (symbols_in(extent).contains(kRowsName)) fail("a shape cannot depend on the number of rows");
    axis.extent = node(extent);
    append(spec.axes, axis, "axes");
  }
}

}  // namespace halyard::internal
