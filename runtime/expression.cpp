// Evaluates the sizes and rules of a signature.
#include <algorithm>
#include <cmath>

#include "runtime/call.h"

namespace halyard::runtime {
namespace {

// Halide's division, which rounds towards minus infinity for positive b. But x / 0 is NaN, which no
// size equals.
double floor_divide(double a, double b) {
  if (b == 0) return NAN;
  const double exact = a / b;
  if (!(std::fabs(exact) < 0x1p53)) return exact;
  const auto quotient = static_cast<double>(static_cast<int64_t>(exact));
  return quotient * b > a ? quotient - std::copysign(1.0, b) : quotient;
}

}  // namespace

uint64_t symbols_in(const Signature& signature, Id id) {
  if (id == kNone) return 0;
  const Node& node = signature.nodes[id];
  if (node.opcode == Opcode::constant) return 0;
  if (node.opcode == Opcode::symbol) return uint64_t{1} << node.a;
  return symbols_in(signature, node.a) | symbols_in(signature, node.b) |
         symbols_in(signature, node.c);
}

double Call::evaluate(const Node& node) const {
  const double a = evaluate(node.a);
  const auto b = [&] { return evaluate(node.b); };
  switch (node.opcode) {
    case Opcode::add: return a + b();
    case Opcode::subtract: return a - b();
    case Opcode::multiply: return a * b();
    case Opcode::divide: return a / b();
    case Opcode::floor_divide: return floor_divide(a, b());
    case Opcode::modulo: return a - floor_divide(a, b()) * b();
    case Opcode::min: return std::isnan(b()) ? NAN : std::min(a, b());
    case Opcode::max: return std::isnan(b()) ? NAN : std::max(a, b());
    case Opcode::equal: return a == b();
    case Opcode::less: return a < b();
    case Opcode::less_equal: return a <= b();
    case Opcode::both: return a != 0 && b() != 0;
    case Opcode::either: return a != 0 || b() != 0;
    case Opcode::negate: return a == 0;
    default: return a != 0 ? b() : evaluate(node.c);
  }
}

bool Call::divides_by_zero(Id id) const {
  if (id == kNone) return false;
  const Node& node = signature.nodes[id];
  if (node.opcode == Opcode::constant || node.opcode == Opcode::symbol) return false;
  const bool divides = node.opcode == Opcode::floor_divide || node.opcode == Opcode::modulo;
  return (divides && evaluate(node.b) == 0) || divides_by_zero(node.a) || divides_by_zero(node.b) ||
         divides_by_zero(node.c);
}

Message& Call::add_symbols(Message& message, Id node) const {
  uint64_t used = symbols_in(signature, node);
  // Booleans and choices are numbers here, which would say little.
  for (const ParamSpec& p : signature.params) {
    if (p.choices > 0) used &= ~(uint64_t{1} << p.symbol);
  }
  for (const TensorSpec& t : signature.tensors) {
    if (t.present != kNone) used &= ~(uint64_t{1} << t.present);
  }
  if (used == 0) return message;
  for (const char* separator = " ("; used != 0; used &= used - 1, separator = ", ") {
    const int symbol = std::countr_zero(used);
    message.add("%s%s=", separator, signature.text(signature.symbols[symbol].name));
    message.add_number(symbols[symbol]);
  }
  return message.add(")");
}

}  // namespace halyard::runtime
