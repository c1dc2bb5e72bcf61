#include "dsl/internal/gpu/ptx/evaluator.h"

#include <bit>
#include <numeric>

#include "base/text.h"
#include "dsl/internal/gpu/primitives.h"

namespace halyard::internal::gpu::ptx {
namespace {

using enum Assembler::Moves;

// A float of 16 bits is kept as the f32 that has its value.
bool is_half(Type type) { return type.is_float() && type.bits() == 16; }
Type kept_as(Type type) { return is_half(type) ? Halide::Float(32) : type.element_of(); }
std::string name_of_half(Type type) { return type.is_bfloat() ? "bf16" : "f16"; }

Value float_constant(Type type, double value) {
  return Arithmetic::constant(type, type.bits() == 64
                                        ? std::bit_cast<int64_t>(value)
                                        : std::bit_cast<int32_t>(static_cast<float>(value)));
}

// Goes down an expression, but not into the nodes that it is told to take.
class Outermost : public ir::IRGraphMutator {
 public:
  explicit Outermost(std::function<bool(const Expr&)> take) : take_(std::move(take)) {}
  using IRGraphMutator::mutate;
  Expr mutate(const Expr& e) override {
    return !seen_.insert(e).second || e.as<ir::Let>() != nullptr || take_(e)
               ? e
               : IRGraphMutator::mutate(e);
  }

 private:
  std::function<bool(const Expr&)> take_;
  std::set<Expr, Halide::ExprCompare> seen_;
};

}  // namespace

std::string access_suffix(Type type) {
  if (type.is_vector()) return fmt::format("v{}.b32", type.lanes());
  return fmt::format("{}{}", type.bits() >= 32 ? 'b' : type.is_int() ? 's' : 'u', 8 * type.bytes());
}

bool is_cheap(const Expr& e, const std::map<std::string, Array>& arrays, int most_nodes) {
  return !has_node(e, [&](const Expr& node) {
    const auto* load = node.as<ir::Load>();
    return --most_nodes < 0 || has_effect(node) ||
           (load != nullptr && !arrays.at(load->name).space.empty());
  });
}

Lanes Evaluator::evaluate(const Expr& e) {
  known_.clear();
  return lanes(e);
}

Lanes Evaluator::lanes(const Expr& e) {
  if (const auto found = known_.find(e); found != known_.end()) return found->second;
  Lanes values = compute(e);
  if (is_half(e.type())) {
    const std::string type = name_of_half(e.type());
    values[0] = widen(type, narrow(type, values[0], values[0]), 0);
  }
  return known_[e] = values;
}

std::string Evaluator::list(const Lanes& values) {
  std::vector<std::string> names;
  for (const Value& value : values) names.push_back(assembler_.name(math.register_of(value)));
  return names.size() == 1 ? names[0] : fmt::format("{{{}}}", fmt::join(names, ", "));
}

std::string Evaluator::guard(const Value& predicate) {
  return predicate.is_constant() && predicate.constant != 0 ? "" : "@" + list({predicate}) + " ";
}

Lanes Evaluator::results(Type type, const std::string& text, Assembler::Moves moves) {
  Lanes values;
  for (const Register r : assembler_.compute(text, width_of(type), type.lanes(), moves))
    values.push_back(Arithmetic::in(type.element_of(), r));
  return values;
}

Lanes Evaluator::compute(const Expr& e) {
  if (const auto* op = e.as<ir::Variable>()) return variables.at(op->name);
  if (const auto* op = e.as<ir::Call>()) return call(op);
  if (const auto* op = e.as<ir::Load>()) return load(op, scalar(op->predicate), {});
  if (const auto* op = e.as<ir::Broadcast>()) return Lanes(op->lanes, scalar(op->value));
  if (const auto* op = e.as<ir::Let>()) {
    variables[op->name] = lanes(op->value);
    return lanes(op->body);
  }
  const auto* op = e.as<ir::Shuffle>();
  if (op == nullptr) return {compute_scalar(e)};
  Lanes all, picked;
  for (const Expr& vector : op->vectors) std::ranges::copy(lanes(vector), std::back_inserter(all));
  for (const int i : op->indices) picked.push_back(all[i]);
  return picked;
}

Value Evaluator::compute_scalar(const Expr& e) {
  const Type type = kept_as(e.type());
  const auto with = [&](const char* opcode, const auto* op) {
    return math.apply(type, opcode + suffix_of(type), {scalar(op->a), scalar(op->b)});
  };
  const auto sum = [&](const auto* op, int sign) {
    const Value a = scalar(op->a);
    return math.add(a, scalar(op->b), sign);
  };
  const auto extreme = [&](const auto* op, bool least) {
    const Value a = scalar(op->a);
    return math.extreme(a, scalar(op->b), least);
  };
  switch (e.node_type()) {
    using enum ir::IRNodeType;
    case IntImm: return Arithmetic::constant(type, e.as<ir::IntImm>()->value);
    case UIntImm:
      return Arithmetic::constant(type, static_cast<int64_t>(e.as<ir::UIntImm>()->value));
    case FloatImm: return float_constant(type, e.as<ir::FloatImm>()->value);
    case Cast: return cast(scalar(e.as<ir::Cast>()->value), type);
    case Reinterpret: return reinterpret(e.as<ir::Reinterpret>());
    // With a rounding mode, ptxas does not fuse a product with a sum.
    case Add: return type.is_float() ? with("add.rn.", e.as<ir::Add>()) : sum(e.as<ir::Add>(), 1);
    case Sub:
      // The simplifier has made this of max(a - b, 0), which is known to have no sign.
      if (const auto* most = e.as<ir::Sub>()->a.as<ir::Max>();
          most != nullptr && type.is_int() && ir::equal(most->b, e.as<ir::Sub>()->b))
        return math.without_sign(sum(e.as<ir::Sub>(), -1));
      return type.is_float() ? with("sub.rn.", e.as<ir::Sub>()) : sum(e.as<ir::Sub>(), -1);
    case Mul: {
      if (type.is_float()) return with("mul.rn.", e.as<ir::Mul>());
      const Value a = scalar(e.as<ir::Mul>()->a);
      return math.multiply(a, scalar(e.as<ir::Mul>()->b));
    }
    case Div:
      return type.is_float() ? with("div.rn.", e.as<ir::Div>())
                             : divide(e.as<ir::Div>()->a, e.as<ir::Div>()->b, false);
    case Mod: {
      const auto* op = e.as<ir::Mod>();
      return type.is_float() ? scalar(op->a - (op->b * floor(op->a / op->b)))
                             : divide(op->a, op->b, true);
    }
    case Min:
      return type.is_bool() ? scalar(e.as<ir::Min>()->a && e.as<ir::Min>()->b)
                            : extreme(e.as<ir::Min>(), true);
    case Max:
      return type.is_bool() ? scalar(e.as<ir::Max>()->a || e.as<ir::Max>()->b)
                            : extreme(e.as<ir::Max>(), false);
    case EQ: return compare("eq", e.as<ir::EQ>()->a, e.as<ir::EQ>()->b);
    case NE:
      return compare(e.as<ir::NE>()->a.type().is_float() ? "neu" : "ne", e.as<ir::NE>()->a,
                     e.as<ir::NE>()->b);
    case LT: return compare("lt", e.as<ir::LT>()->a, e.as<ir::LT>()->b);
    case LE: return compare("le", e.as<ir::LE>()->a, e.as<ir::LE>()->b);
    case GT: return compare("lt", e.as<ir::GT>()->b, e.as<ir::GT>()->a);
    case GE: return compare("le", e.as<ir::GE>()->b, e.as<ir::GE>()->a);
    case And: return conjunction(e);
    case Or: return with("or.", e.as<ir::Or>());
    case Not: return math.negate(scalar(e.as<ir::Not>()->a));
    case Select: {
      const auto* op = e.as<ir::Select>();
      const Lanes all = {scalar(op->condition), scalar(op->true_value), scalar(op->false_value)};
      return math.select(all[0], all[1], all[2]);
    }
    default: fail("CUDA cannot compute {}", to_text(e));
  }
}

Value Evaluator::compare(const std::string& test, const Expr& a, const Expr& b) {
  const Value first = scalar(a);
  return math.compare(test, first, scalar(b));
}

Value Evaluator::conjunction(const Expr& e) {
  Lanes terms;
  for (const Expr& term : terms_of(e)) terms.push_back(scalar(term));
  return math.all_of(terms);
}

Value Evaluator::cast(const Value& value, Type type) {
  const Type from = value.type;
  if (from == type) return value;
  if (from.is_bool()) return math.select(value, scalar(ir::make_one(type)), {type, {}});
  if (type.is_bool()) return math.compare(from.is_float() ? "neu" : "ne", value, {from, {}});
  if (!from.is_float() && !type.is_float()) return math.convert(value, type);
  const char* rounding = !type.is_float()                               ? ".rzi"
                         : from.is_float() && from.bits() < type.bits() ? ""
                                                                        : ".rn";
  const Value converted =
      math.apply(type.with_bits(std::max(type.bits(), 32)),
                 fmt::format("cvt{}.{}.{}", rounding, suffix_of(type), suffix_of(from)),
                 {Arithmetic::in(from, math.register_of(value))});
  return type.is_float() ? converted : math.convert(converted, type);
}

Value Evaluator::reinterpret(const ir::Reinterpret* op) {
  const Value value = scalar(op->value);
  if (is_half(op->type)) return widen(name_of_half(op->type), value, 0);
  if (is_half(op->value.type()))
    return math.convert(narrow(name_of_half(op->value.type()), value, value), op->type);
  if (!op->type.is_float() && !value.type.is_float()) return math.convert(value, op->type);
  return value.is_constant() ? Arithmetic::constant(op->type, value.constant)
                             : Arithmetic::in(op->type, math.register_of(value));
}

// Halide's division is Euclidean, and gives 0 for a divisor of 0.
Value Evaluator::divide(const Expr& a, const Expr& b, bool remainder) {
  const Value number = scalar(a), divisor = scalar(b);
  const auto size = static_cast<uint64_t>(divisor.constant);
  const bool positive = divisor.is_constant() && divisor.constant > 0;
  if (positive && std::has_single_bit(size)) {
    return remainder ? math.mask(number, divisor.constant - 1)
                     : math.shift_right(number, std::countr_zero(size));
  }
  if (!positive || !math.is_nonnegative(number))
    return scalar(remainder ? ir::lower_euclidean_mod(a, b) : ir::lower_euclidean_div(a, b));
  if (number.type != Halide::Int(32)) {
    return math.apply(number.type,
                      (remainder ? "rem." : "div.") + suffix_of(Halide::UInt(number.type.bits())),
                      {number, divisor});
  }
  // With 31 bits, the rounded reciprocal gives the exact quotient.
  const int shift = static_cast<int>(std::bit_width(size)) - 1;
  const auto reciprocal = static_cast<int64_t>(((uint64_t{1} << (32 + shift)) / size) + 1);
  const Value high = math.apply(number.type, "mul.hi.u32",
                                {number, Arithmetic::constant(Halide::UInt(32), reciprocal)});
  Value quotient = math.shift_right(math.limited(high, INT32_MAX), shift);
  if (!remainder) return quotient;
  const Register rest = math.register_of(math.add(number, quotient, -divisor.constant));
  return math.limited(Arithmetic::in(number.type, rest), std::bit_ceil(size) - 1);
}

Value Evaluator::address_of(const std::string& array, const Expr& index, Type type) {
  const Value& base = arrays.at(array).base;
  const ir::Call* words = as_call(index, kWordsFrom);
  return math.add(base, math.convert(scalar(words != nullptr ? words->args[0] : index), base.type),
                  words != nullptr ? as_constant(words->args[1]).value_or(1) : type.bytes());
}

// Registers have no addresses, so an index that is not constant is compared with each that it can
// be.
Value Evaluator::pick(const std::vector<Value>& slots, const Value& index) {
  if (index.is_constant())
    return slots[std::clamp<int64_t>(index.constant, 0, std::ssize(slots) - 1)];
  int64_t stride = 0;
  for (const auto& term : index.terms) stride = std::gcd(stride, term.second);
  Value steps{index.type, index.terms};
  for (auto& term : steps.terms) term.second /= stride;
  const int64_t first = ((index.constant % stride) + stride) % stride;
  Value picked = slots[std::min(first, std::ssize(slots) - 1)];
  for (int64_t at = first + stride; at < std::ssize(slots); at += stride) {
    const Value wanted = Arithmetic::constant(index.type, (at - index.constant) / stride);
    picked = math.select(math.compare("eq", steps, wanted), slots[at], picked);
  }
  return picked;
}

Lanes Evaluator::load(const ir::Load* op, const Value& predicate, const Expr& otherwise) {
  const Array& array = arrays.at(op->name);
  const Type type = op->type;
  const bool guarded = !guard(predicate).empty();
  const Lanes defaults = guarded ? lanes(otherwise) : Lanes{};
  if (array.space.empty()) {
    const Value value = pick(array.slots, scalar(op->index));
    return {guarded ? math.select(predicate, value, defaults[0]) : value};
  }
  std::string text;
  for (size_t i = 0; i < defaults.size(); ++i) {
    text += fmt::format("mov.b{} ${}, {};\n\t", std::max(type.bits(), 32), i,
                        math.operand(defaults[i]));
  }
  constexpr std::array kResults = {"$0", "{$0, $1}", "{$0, $1, $2, $3}"};
  const std::string address = math.address(address_of(op->name, op->index, type));
  text += fmt::format("{}ld.{}{}.{} {}, {};", guard(predicate), array.space,
                      array.read_only ? ".nc" : "", access_suffix(type), kResults[type.lanes() / 2],
                      address);
  Lanes values = results(type, text, array.read_only ? if_run : with_memory);
  if (type.is_uint() && type.bits() < 32) math.limited(values[0], (1U << type.bits()) - 1);
  return values;
}

Lanes Evaluator::choose(const Expr& condition, const Expr& then, const Expr& otherwise) {
  constexpr int kFewNodes = 20;
  const Value predicate = scalar(condition);
  if (predicate.is_constant()) return lanes(predicate.constant != 0 ? then : otherwise);
  if (const auto* op = then.as<ir::Load>(); op != nullptr && !has_load(otherwise))
    return load(op, predicate, otherwise);

  // What both sides use goes first, or nested branches would copy it again and again. So does
  // arithmetic on indices, which other elements share.
  std::set<Expr, Halide::ExprCompare> in_first;
  for_each_node(then, [&](const Expr& node) { in_first.insert(node); });
  int nodes = 0;
  for (const Expr* side : {&otherwise, &then}) {
    Outermost([&](const Expr& node) {
      if (known_.contains(node) || ir::is_const(node)) return true;
      const bool shared = side == &otherwise && in_first.contains(node);
      // The index of several words is a part of an address, and has no value of its own.
      const bool early =
          as_call(node, kWordsFrom) == nullptr &&
          (shared || !has_node(node, [](const Expr& e) { return e.type().is_float(); })) &&
          is_cheap(node, arrays, INT32_MAX);
      early ? void(lanes(node)) : void(++nodes);
      return early;
    }).mutate(*side);
  }
  const Expr selected = ir::Select::make(condition, then, otherwise);
  if (nodes <= kFewNodes && is_cheap(selected, arrays, INT32_MAX)) return {scalar(selected)};

  const Type type = kept_as(then.type());
  const Register result = assembler_.variable(width_of(type));
  const auto side = [&](const Expr& e) {
    return [&] {
      const auto before = known_;
      const std::string value = math.operand(scalar(e));
      known_ = before;
      return std::vector{value};
    };
  };
  assembler_.branch(math.register_of(predicate), {result}, side(then), side(otherwise));
  return {Arithmetic::in(type, result)};
}

}  // namespace halyard::internal::gpu::ptx
