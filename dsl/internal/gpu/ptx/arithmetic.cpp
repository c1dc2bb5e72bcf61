#include "dsl/internal/gpu/ptx/arithmetic.h"

#include <bit>
#include <utility>

#include "base/text.h"

namespace halyard::internal::gpu::ptx {
namespace {

int register_bits(Type type) { return type.bits() == 64 ? 64 : 32; }

uint64_t all_bits(int count) { return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1; }

int64_t sign_extended(uint64_t value, int bits) {
  return static_cast<int64_t>(value << (64 - bits)) >> (64 - bits);
}

}  // namespace

Assembler::Width width_of(Type type) {
  using enum Assembler::Width;
  return type.is_bool() ? predicate : type.bits() == 64 ? double_word : word;
}

std::string suffix_of(Type type) {
  if (type.is_bool()) return "pred";
  return fmt::format("{}{}",
                     type.is_float() ? 'f'
                     : type.is_int() ? 's'
                                     : 'u',
                     register_bits(type));
}

Value Arithmetic::constant(Type type, int64_t value) {
  const int bits = type.is_float() ? register_bits(type) : type.bits();
  return {
      type,
      {},
      type.is_int() ? sign_extended(value, bits) : static_cast<int64_t>(value & all_bits(bits))};
}

Value Arithmetic::limited(const Value& value, uint64_t bits) {
  if (bits == 0) return constant(value.type, 0);
  bits_[value.terms.begin()->first] = bits;
  return value;
}

Value Arithmetic::without_sign(const Value& value) {
  return limited(in(value.type, register_of(value)), all_bits(register_bits(value.type) - 1));
}

uint64_t Arithmetic::bits_of(const Value& value) const {
  const uint64_t any = all_bits(register_bits(value.type));
  uint64_t bits = value.constant & any, most = bits;
  bool disjoint = true;
  for (const auto& [r, factor] : value.terms) {
    const auto known = bits_.find(r);
    const uint64_t own = known != bits_.end() ? known->second : any;
    const auto size = static_cast<uint64_t>(factor);
    const bool fits = factor > 0 && own <= any / size;
    const uint64_t lowest = any & ~all_bits(std::countr_zero(own) + std::countr_zero(size));
    const uint64_t term = !fits ? lowest
                          : std::has_single_bit(size)
                              ? own * size
                              : lowest & all_bits(std::bit_width(own * size));
    disjoint = disjoint && (bits & term) == 0;
    bits |= term;
    most = term > any - most ? any : most + term;
  }
  return disjoint ? bits : all_bits(std::bit_width(most)) & ~all_bits(std::countr_zero(bits));
}

// Halide takes a signed sum never to overflow.
bool Arithmetic::is_nonnegative(const Value& a) const {
  return a.type.is_uint() ||
         (a.constant >= 0 && std::ranges::all_of(a.terms, [&](const auto& term) {
            return term.second > 0 &&
                   bits_of(in(a.type, term.first)) >> (register_bits(a.type) - 1) == 0;
          }));
}

std::optional<Value> Arithmetic::without_disjoint_constant(const Value& value) const {
  const Value rest{value.type, value.terms};
  return (bits_of(rest) & value.constant) == 0 ? std::optional(rest) : std::nullopt;
}

Register Arithmetic::add_term(std::optional<Register> sum, Register term, int64_t factor,
                              Type type) {
  const std::string own = assembler_.name(term), before = sum ? assembler_.name(*sum) : "";
  const int bits = register_bits(type);
  const auto emit = [&](const std::string& text) {
    return assembler_.compute(text, width_of(type));
  };
  if (factor == 1 && !sum) return term;
  if (const auto narrow = extended_.find(term);
      narrow != extended_.end() && factor > 0 && factor <= INT32_MAX) {
    const std::string rest = fmt::format("wide.{} $0, {}, {}", suffix_of(narrow->second.type),
                                         operand(narrow->second), factor);
    return emit(sum ? fmt::format("mad.{}, {};", rest, before) : fmt::format("mul.{};", rest));
  }
  if (!sum) return emit(fmt::format("mul.lo.s{} $0, {}, {};", bits, own, factor));
  if (factor == 1 || factor == -1)
    return emit(fmt::format("{}.s{} $0, {}, {};", factor > 0 ? "add" : "sub", bits, before, own));
  return emit(fmt::format("mad.lo.s{} $0, {}, {}, {};", bits, own, factor, before));
}

// The counter's sign is 0, but keeps ptxas from spending a register on this for the whole loop.
Value Arithmetic::flip_in_loop(const Value& value, const Value& bits) {
  const Value sign = apply(value.type, "shr.u32", {counter, constant(value.type, 31)});
  return apply(value.type, "xor.b32", {value, add(sign, bits)});
}

std::optional<Register> Arithmetic::flipped_last(const Value& value) {
  for (const auto& [r, factor] : value.terms) {
    const auto flip = flips_.find(r);
    if (flip == flips_.end() || !std::has_single_bit(static_cast<uint64_t>(factor))) continue;
    Value rest = value;
    rest.terms.erase(r);
    const uint64_t own = bits_of({value.type, {{r, factor}}});
    if ((bits_of(rest) & all_bits(std::bit_width(own))) != 0) continue;
    const auto [original, bits] = flip->second;
    const Value sum = add(rest, in(value.type, original), factor),
                which = constant(value.type, bits * factor);
    const Register flipped = register_of(
        value.type.bits() == 32 && !counter.is_constant() &&
                assembler_.depth(register_of(sum)) < assembler_.depth(register_of(counter))
            ? flip_in_loop(sum, which)
            : apply(value.type, fmt::format("xor.b{}", register_bits(value.type)), {sum, which}));
    bits_[flipped] = bits_of(value);
    return flipped;
  }
  return {};
}

Register Arithmetic::register_of(const Value& value) {
  const Type type = value.type;
  if (value.is_constant())
    return assembler_.compute(fmt::format("mov.{} $0, {};", suffix_of(type), operand(value)),
                              width_of(type));
  if (value.terms.size() == 1 && value.terms.begin()->second == 1 && value.constant == 0)
    return value.terms.begin()->first;
  if (const std::optional<Register> flipped = flipped_last(value)) return *flipped;
  std::vector<std::pair<Register, int64_t>> terms(value.terms.begin(), value.terms.end());
  std::ranges::stable_sort(terms, {}, [&](const auto& term) {
    return strides_.contains(term.first) ? INT32_MAX : assembler_.depth(term.first);
  });
  Register sum = add_term({}, terms[0].first, terms[0].second, type);
  for (size_t i = 1; i < terms.size(); ++i)
    sum = add_term(sum, terms[i].first, terms[i].second, type);
  if (value.constant != 0) {
    const int bits = register_bits(type);
    sum = assembler_.compute(fmt::format("add.s{} $0, {}, {};", bits, assembler_.name(sum),
                                         sign_extended(value.constant, bits)),
                             width_of(type));
  }
  const bool has_no_sign = type.is_int() && is_nonnegative(value);
  bits_[sum] = bits_of(value) & all_bits(register_bits(type) - (has_no_sign ? 1 : 0));
  return sum;
}

std::string Arithmetic::operand(const Value& value) {
  if (!value.is_constant()) return assembler_.name(register_of(value));
  const auto bits = static_cast<uint64_t>(value.constant);
  if (value.type.is_float())
    return value.type.bits() == 64 ? fmt::format("0d{:016X}", bits) : fmt::format("0f{:08X}", bits);
  return std::abs(static_cast<double>(value.constant)) < 0x1p32 ? std::to_string(value.constant)
                                                                : fmt::format("0x{:X}", bits);
}

std::string Arithmetic::address(Value value) {
  const bool fits = value.constant >= 0 && value.constant < 1 << 23;
  const int64_t offset = fits ? std::exchange(value.constant, 0) : 0;
  return "[" + assembler_.name(register_of(value)) +
         (offset != 0 ? fmt::format("+{}]", offset) : "]");
}

Value Arithmetic::apply(Type type, const std::string& opcode, const std::vector<Value>& operands) {
  std::string text = opcode + " $0";
  for (const Value& value : operands) text += ", " + operand(value);
  return in(type, assembler_.compute(text + ";", width_of(type)));
}

Value Arithmetic::normalized(Value value) {
  const Type type = value.type;
  if (type.bits() >= 32) return value;
  value.type = type.with_bits(32);
  Value result = value.is_constant() ? constant(type, value.constant)
                 : type.is_uint()    ? mask(value, static_cast<int64_t>(all_bits(type.bits())))
                 : bits_of(value) >> (type.bits() - 1) == 0
                     ? value
                     : apply(type, "bfe.s32",
                             {value, constant(value.type, 0), constant(value.type, type.bits())});
  result.type = type;
  return result;
}

Value Arithmetic::add(Value a, const Value& b, int64_t factor) {
  const auto plus = [&](int64_t x, int64_t y) {
    return sign_extended(x + (static_cast<uint64_t>(y) * factor), register_bits(a.type));
  };
  for (const auto& [r, own] : b.terms) {
    a.terms[r] = plus(a.terms[r], own);
    if (a.terms[r] == 0) a.terms.erase(r);
  }
  a.constant =
      constant(a.type.with_bits(register_bits(a.type)), plus(a.constant, b.constant)).constant;
  return normalized(a);
}

Value Arithmetic::multiply(const Value& a, const Value& b) {
  if (b.is_constant()) return add(constant(a.type, 0), a, b.constant);
  if (a.is_constant()) return multiply(b, a);
  if (const auto stride = extended_.find(register_of(b));
      stride != extended_.end() && a.constant != 0) {
    // A register of its own, so that this term is added last.
    const Value narrow = stride->second;
    const Value step = apply(b.type, "mov.b64", {b});
    extended_[register_of(step)] = narrow;
    strides_.insert(register_of(step));
    return add(multiply({a.type, a.terms}, b), step, a.constant);
  }
  const auto x = extended_.find(register_of(a)), y = extended_.find(register_of(b));
  if (x != extended_.end() && y != extended_.end() && x->second.type == y->second.type)
    return apply(a.type, "mul.wide." + suffix_of(x->second.type), {x->second, y->second});
  return normalized(apply(a.type, "mul.lo." + suffix_of(a.type), {a, b}));
}

Value Arithmetic::shift_right(const Value& a, int count) {
  if (count == 0) return a;
  const bool nonnegative = is_nonnegative(a);
  const auto shifted = static_cast<int64_t>(static_cast<uint64_t>(a.constant) >> count);
  if (a.is_constant()) return constant(a.type, nonnegative ? shifted : a.constant >> count);
  // The lowest bits of the constant carry into nothing, if no term has them.
  const uint64_t idle = all_bits(std::min(count, std::countr_zero(bits_of({a.type, a.terms}))));
  if ((a.constant & idle) != 0)
    return shift_right({a.type, a.terms, static_cast<int64_t>(a.constant & ~idle)}, count);
  if (const auto rest = without_disjoint_constant(a); rest && nonnegative && a.constant != 0)
    return add(shift_right(*rest, count), constant(a.type, shifted));
  const Value result =
      apply(a.type, "shr." + suffix_of(a.type), {a, constant(Halide::UInt(32), count)});
  return nonnegative ? limited(result, bits_of(a) >> count) : result;
}

Value Arithmetic::mask(const Value& a, int64_t bits) {
  const uint64_t kept = bits & all_bits(register_bits(a.type));
  if ((bits_of(a) & ~kept) == 0) return a;
  // What is added above the highest bit makes no difference.
  const uint64_t low = all_bits(std::bit_width(kept));
  Value part{a.type, a.terms, static_cast<int64_t>(a.constant & low)};
  std::erase_if(part.terms, [&](const auto& term) { return (term.second & low) == 0; });
  if (part.is_constant()) return constant(a.type, part.constant & bits);
  if (const auto rest = without_disjoint_constant(part); rest && part.constant != 0)
    return add(mask(*rest, bits), constant(a.type, part.constant & bits));
  if ((bits_of(part) & ~kept) == 0) return part;
  return limited(
      apply(a.type, fmt::format("and.b{}", register_bits(a.type)), {part, constant(a.type, bits)}),
      bits_of(part) & kept);
}

// A swizzled address is such an expression. Its constants come out as far as they can.
Value Arithmetic::exclusive_or(const Value& a, const Value& b) {
  const auto plain = [&](const Value& x, const Value& y) {
    if (x == constant(x.type, 0) || y == constant(y.type, 0)) return add(x, y);
    return limited(apply(a.type, fmt::format("xor.b{}", register_bits(a.type)), {x, y}),
                   bits_of(x) | bits_of(y));
  };
  const auto x = without_disjoint_constant(a), y = without_disjoint_constant(b);
  if (!x || !y) return plain(a, b);
  const Value varying = plain(*x, *y);
  const auto bits = static_cast<int64_t>(bits_of(varying));
  const int64_t both = a.constant ^ b.constant;
  const Value flipped = plain(varying, constant(a.type, both & bits));
  if ((both & bits) != 0) flips_[register_of(flipped)] = {register_of(varying), both & bits};
  return add(flipped, constant(a.type, both & ~bits));
}

Value Arithmetic::convert(const Value& a, Type type) {
  if (a.is_constant()) return constant(type, a.constant);
  if (register_bits(a.type) == register_bits(type)) {
    const bool may_wrap = a.type.is_uint() && type.is_int();
    return add(constant(type, 0),
               may_wrap ? in(type, register_of(a)) : Value{type, a.terms, a.constant});
  }
  const Type word = a.type.with_bits(32);
  if (type.bits() == 64 && a.type.is_int() && a.constant != 0)
    return add(convert({a.type, a.terms}, type), constant(type, a.constant));
  if (type.bits() == 64) {
    const Value narrow = in(word, register_of(a));
    const Value wide = apply(
        type, fmt::format("cvt.{}.{}", suffix_of(a.type.with_bits(64)), suffix_of(word)), {narrow});
    extended_[register_of(wide)] = narrow;
    return is_nonnegative(a) ? limited(wide, bits_of(narrow)) : wide;
  }
  const auto known = extended_.find(register_of(a));
  return convert(known != extended_.end()
                     ? known->second
                     : limited(apply(word, "cvt.u32.u64", {a}), bits_of(a) & all_bits(32)),
                 type);
}

Value Arithmetic::compare(const std::string& test, const Value& a, const Value& b) {
  const Type boolean = Halide::Bool();
  if (a.type.is_bool()) {
    const Value one = constant(Halide::Int(32), 1), zero = constant(Halide::Int(32), 0);
    return compare(test, select(a, one, zero), select(b, one, zero));
  }
  if (!a.type.is_float() && b.is_constant() && is_nonnegative(a) && is_nonnegative(b)) {
    const auto bound = static_cast<uint64_t>(b.constant);
    if (bits_of(a) < bound) return constant(boolean, test != "eq" ? 1 : 0);
    if (a.is_constant())
      return constant(boolean, (a == b) == (test != "ne") && test != "lt" ? 1 : 0);
  }
  // The copies of an unrolled loop then share the difference, and need no addition each.
  if (unrolls && a.type == Halide::Int(32) && !a.is_constant() && !b.is_constant() &&
      a.constant != b.constant && std::abs(b.constant - a.constant) < INT32_MAX) {
    const Value x{a.type, a.terms};
    Value y{b.type, b.terms};
    // A bound below zero is as good as zero, and the difference then cannot overflow.
    if (test == "lt" && a.constant > b.constant && is_nonnegative(x) && !is_nonnegative(y))
      y = extreme(y, constant(a.type, 0), false);
    return compare(
        test,
        apply(a.type, is_nonnegative(x) && is_nonnegative(y) ? "sub.s32" : "sub.sat.s32", {x, y}),
        constant(a.type, b.constant - a.constant));
  }
  return apply(boolean, fmt::format("setp.{}.{}", test, suffix_of(a.type)), {a, b});
}

Value Arithmetic::extreme(const Value& a, const Value& b, bool least) {
  if (!least && a.type.is_int() && b == constant(b.type, 0) && is_nonnegative(a)) return a;
  const Value result = apply(a.type, (least ? "min." : "max.") + suffix_of(a.type), {a, b});
  const bool has_no_sign = a.type.is_int() && (least ? is_nonnegative(a) && is_nonnegative(b)
                                                     : is_nonnegative(a) || is_nonnegative(b));
  return has_no_sign ? without_sign(result) : result;
}

Value Arithmetic::negate(const Value& a) {
  return a.is_constant() ? constant(a.type, 1 - a.constant) : apply(a.type, "not.pred", {a});
}

// Those that a loop does not change go first.
Value Arithmetic::all_of(std::vector<Value> predicates) {
  const Value yes = constant(Halide::Bool(), 1);
  if (std::ranges::count(predicates, negate(yes)) > 0) return negate(yes);
  std::erase(predicates, yes);
  for (size_t i = predicates.size(); i-- > 0 && predicates.size() > 1;) {
    const auto parts = conjuncts_.find(register_of(predicates[i]));
    if (parts == conjuncts_.end()) continue;
    predicates[i] = parts->second[0];
    predicates.insert(predicates.end(), parts->second.begin(), parts->second.end());
  }
  std::ranges::sort(predicates, {}, [&](const Value& p) {
    return std::pair(assembler_.depth(register_of(p)), register_of(p));
  });
  predicates.erase(std::ranges::unique(predicates).begin(), predicates.end());
  Value all = yes;
  for (const Value& p : predicates) all = all == yes ? p : apply(p.type, "and.pred", {all, p});
  if (predicates.size() > 1) conjuncts_[register_of(all)] = predicates;
  return all;
}

Value Arithmetic::select(const Value& predicate, const Value& then, const Value& otherwise) {
  if (predicate.is_constant() || then == otherwise)
    return predicate.constant != 0 ? then : otherwise;
  if (then.type.is_bool()) {
    return negate(all_of(
        {negate(all_of({predicate, then})), negate(all_of({negate(predicate), otherwise}))}));
  }
  const Value result =
      apply(then.type, "selp." + suffix_of(then.type), {then, otherwise, predicate});
  return then.type.is_float() ? result : limited(result, bits_of(then) | bits_of(otherwise));
}

}  // namespace halyard::internal::gpu::ptx
