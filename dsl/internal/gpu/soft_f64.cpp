#include "dsl/internal/gpu/soft_f64.h"

#include "dsl/internal/gpu/primitives.h"

namespace halyard::internal::gpu {

const std::string_view kSoftF64 = R"(
#define F64_SIGN 0x8000000000000000ul
#define F64_ONE 0x3ff0000000000000ul
#define F64_INFINITY 0x7ff0000000000000ul
#define F64_NAN 0x7ff8000000000000ul
#define F64_LN_2 0x3fe62e42fefa39eful

// A magnitude as digits * 2^exponent.
typedef struct { ulong digits; int exponent; } f64_parts;

// Leaves the first digit in bit 62. A format has so many bits of fraction, and a least ulp.
f64_parts f64_unpack(ulong bits, int fraction, int least) {
  const int field = bits >> fraction;
  const ulong digits = bits - ((ulong)max(field - 1, 0) << fraction);
  const f64_parts parts = {digits << (clz(digits) - 1), max(field - 1, 0) + least - ((int)clz(digits) - 1)};
  return parts;
}
// The last bit tells whether any that were dropped were set.
ulong f64_shift(ulong digits, int count) {
  return count > 63 ? digits != 0 : digits >> count | (digits >> count << count != digits);
}
ulong f64_pack(ulong digits, int exponent, int fraction, int least) {
  if (digits == 0) return 0;
  const int ulp = max(exponent + 63 - (int)clz(digits) - fraction, least), extra = ulp - exponent - 2;
  digits = extra < 0 ? digits << -extra : f64_shift(digits, extra);
  return ((ulong)min(ulp - least, 2047) << fraction) + ((digits + 1 + (digits >> 2 & 1)) >> 2);
}

ulong f64_abs(ulong a) { return a & ~F64_SIGN; }
bool f64_is_nan(ulong a) { return f64_abs(a) > F64_INFINITY; }
bool f64_is_finite(ulong a) { return f64_abs(a) < F64_INFINITY; }
f64_parts f64_parts_of(ulong a) { return f64_unpack(f64_abs(a), 52, -1074); }
ulong f64_make(ulong sign, ulong digits, int exponent) {
  return (sign & F64_SIGN) | min(f64_pack(digits, exponent, 52, -1074), F64_INFINITY);
}

long f64_rank(ulong a) { return a & F64_SIGN ? -(long)f64_abs(a) : (long)a; }
bool f64_equal(ulong a, ulong b) { return !f64_is_nan(a) && f64_rank(a) == f64_rank(b); }
bool f64_less(ulong a, ulong b) { return !f64_is_nan(a) && !f64_is_nan(b) && f64_rank(a) < f64_rank(b); }

ulong f64_from_long(long n) { return f64_make(n, n < 0 ? -(ulong)n : (ulong)n, 0); }
ulong f64_from_float(float f) {
  const ulong sign = (ulong)(as_uint(f) >> 31) << 63, size = as_uint(f) & 0x7fffffff;
  if (size >= 0x7f800000) return size > 0x7f800000 ? F64_NAN : sign | F64_INFINITY;
  const f64_parts x = f64_unpack(size, 23, -149);
  return f64_make(sign, x.digits, x.exponent);
}
long f64_to_long(ulong a) {
  const f64_parts x = f64_parts_of(a);
  const long size = x.digits >> min(max(-x.exponent, 0), 63);
  return a & F64_SIGN ? -size : size;
}
float f64_to_float(ulong a) {
  const f64_parts x = f64_parts_of(a);
  const uint size = min(f64_pack(x.digits, x.exponent, 23, -149), 0x7f800000ul);
  return as_float(f64_is_nan(a) ? 0x7fc00000u : (uint)(a >> 63 << 31) | size);
}

ulong f64_add(ulong first, ulong second) {
  const ulong a = f64_abs(first) < f64_abs(second) ? second : first, b = a ^ first ^ second;
  if (!f64_is_finite(a)) return (a ^ b) == F64_SIGN ? F64_NAN : a;
  const f64_parts x = f64_parts_of(a), y = f64_parts_of(b);
  const ulong less = f64_shift(y.digits, x.exponent - y.exponent);
  const ulong sum = (a ^ b) & F64_SIGN ? x.digits - less : x.digits + less;
  return f64_make(sum == 0 ? a & b : a, sum, x.exponent);
}
ulong f64_subtract(ulong a, ulong b) { return f64_add(a, b ^ F64_SIGN); }
ulong f64_multiply(ulong a, ulong b) {
  if (f64_is_nan(a) || f64_is_nan(b)) return F64_NAN;
  const f64_parts x = f64_parts_of(a), y = f64_parts_of(b);
  if (!f64_is_finite(a) || !f64_is_finite(b))
    return x.digits == 0 || y.digits == 0 ? F64_NAN : ((a ^ b) & F64_SIGN) | F64_INFINITY;
  return f64_make(a ^ b, mul_hi(x.digits, y.digits) | (x.digits * y.digits != 0), x.exponent + y.exponent + 64);
}
ulong f64_divide(ulong a, ulong b) {
  const f64_parts x = f64_parts_of(a), y = f64_parts_of(b);
  // The product with the reciprocal, which is exact in these cases.
  if (y.digits == 0 || f64_abs(b) == F64_INFINITY) return f64_multiply(a, b ^ F64_INFINITY);
  if (!f64_is_finite(a) || f64_is_nan(b)) return f64_multiply(a, b);
  ulong rest = x.digits, quotient = 0;
  for (int i = 0; i < 57; ++i) {
    quotient = quotient << 1 | (rest >= y.digits);
    rest = (rest >= y.digits ? rest - y.digits : rest) << 1;
  }
  return f64_make(a ^ b, quotient | (rest != 0), x.exponent - y.exponent - 56);
}
ulong f64_round(ulong a) {
  const ulong whole = f64_from_long(1l << 52);
  return f64_abs(a) < whole ? (a & F64_SIGN) | f64_subtract(f64_add(f64_abs(a), whole), whole) : a;
}

// Of a finite number above zero. With m near 1, ln m = 2 atanh((m - 1) / (m + 1)).
ulong f64_log2_finite(ulong a) {
  const f64_parts x = f64_parts_of(a);
  const int scale = x.digits < 3ul << 61 ? 62 : 63;
  const ulong m = f64_make(0, x.digits, -scale);
  const ulong s = f64_divide(f64_subtract(m, F64_ONE), f64_add(m, F64_ONE)), square = f64_multiply(s, s);
  ulong sum = 0;
  for (int n = 23; n > 0; n -= 2) sum = f64_add(f64_multiply(sum, square), f64_make(0, F64_SIGN / n, -62));
  return f64_add(f64_from_long(x.exponent + scale), f64_divide(f64_multiply(sum, s), F64_LN_2));
}
ulong f64_exp2_number(ulong a) {
  if (f64_abs(a) > f64_from_long(2000)) return a & F64_SIGN ? 0 : F64_INFINITY;
  const ulong whole = f64_round(a), x = f64_multiply(f64_subtract(a, whole), F64_LN_2);
  ulong sum = F64_ONE;
  for (int n = 14; n > 0; --n) sum = f64_add(F64_ONE, f64_multiply(f64_multiply(sum, x), f64_make(0, F64_SIGN / n, -63)));
  const f64_parts parts = f64_parts_of(sum);
  return f64_make(0, parts.digits, parts.exponent + (int)f64_to_long(whole));
}
ulong f64_pow(ulong a, ulong b) {
  // The sign and the special cases are those of two floats that are alike in what matters to them.
  const bool a_plain = f64_is_finite(a) && f64_abs(a) != 0, b_plain = f64_is_finite(b) && f64_abs(b) != 0;
  const ulong halved = f64_multiply(b, F64_ONE - (1ul << 52));
  const float base = f64_abs(a) < F64_ONE ? 0.5f : f64_abs(a) == F64_ONE ? 1 : 2;
  const float power = f64_round(b) != b ? 0.5f : f64_round(halved) != halved ? 1 : 2;
  const ulong alike = f64_from_float(pow(a_plain ? a & F64_SIGN ? -base : base : f64_to_float(a),
                                         b_plain ? b & F64_SIGN ? -power : power : f64_to_float(b)));
  if (!a_plain || !b_plain || f64_is_nan(alike)) return alike;
  return (alike & F64_SIGN) | f64_exp2_number(f64_multiply(b, f64_log2_finite(a)));
}
)";

namespace {

bool is_f64(Halide::Type type) { return type.element_of() == Halide::Float(64); }

class SoftF64 : public ir::IRMutator {
 public:
  bool is_complete = true;

 private:
  using IRMutator::visit;

  Expr soft(Halide::Type type, const std::string& name, Index arguments) {
    is_complete &=
        type.is_scalar() && kSoftF64.find(" f64_" + name + "(") != std::string_view::npos;
    for (Expr& argument : arguments) argument = mutate(argument);
    return call(soft_type(type), "f64_" + name, arguments);
  }
  template <class Node>
  Expr binary(const Node* op, const std::string& name) {
    return is_f64(op->a.type()) ? soft(op->type, name, {op->a, op->b}) : IRMutator::visit(op);
  }

  Expr visit(const ir::Add* op) override { return binary(op, "add"); }
  Expr visit(const ir::Sub* op) override { return binary(op, "subtract"); }
  Expr visit(const ir::Mul* op) override { return binary(op, "multiply"); }
  Expr visit(const ir::Div* op) override { return binary(op, "divide"); }
  Expr visit(const ir::Mod* op) override { return binary(op, "modulo"); }
  Expr visit(const ir::Min* op) override { return binary(op, "min"); }
  Expr visit(const ir::Max* op) override { return binary(op, "max"); }
  Expr visit(const ir::EQ* op) override { return binary(op, "equal"); }
  Expr visit(const ir::LT* op) override { return binary(op, "less"); }
  Expr visit(const ir::LE* op) override { return binary(op, "at_most"); }
  Expr visit(const ir::GE* op) override { return binary(op, "at_least"); }
  Expr visit(const ir::GT* op) override { return mutate(ir::LT::make(op->b, op->a)); }
  Expr visit(const ir::NE* op) override { return !mutate(ir::EQ::make(op->a, op->b)); }

  Expr visit(const ir::Cast* op) override {
    const Halide::Type from = op->value.type(), to = op->type;
    if (is_f64(from) == is_f64(to)) return ir::Cast::make(soft_type(to), mutate(op->value));
    const Halide::Type other = is_f64(from) ? to : from;
    const Halide::Type via =
        other.is_float() || other == Halide::UInt(64) ? other : Halide::Int(64, other.lanes());
    const std::string name = via.is_float() ? "float" : via.is_int() ? "long" : "ulong";
    return is_f64(from) ? cast(to, soft(via, "to_" + name, {op->value}))
                        : soft(to, "from_" + name, {cast(via, op->value)});
  }

  Expr visit(const ir::Call* op) override {
    const auto has_f64 = [](const Expr& e) { return is_f64(e.type()); };
    if (!is_f64(op->type) && std::ranges::none_of(op->args, has_f64)) return IRMutator::visit(op);
    if (!op->is_intrinsic(ir::Call::if_then_else))
      return soft(op->type, op->name.substr(0, op->name.rfind("_f64")), op->args);
    return ir::Call::make(soft_type(op->type), op->name, mutate_with_changes(op->args).first,
                          op->call_type);
  }

  Expr visit(const ir::Reinterpret* op) override {
    return reinterpret(soft_type(op->type), mutate(op->value));
  }
  Expr visit(const ir::Variable* op) override {
    return is_f64(op->type) ? ir::Variable::make(soft_type(op->type), op->name) : op;
  }
  Expr visit(const ir::Load* op) override {
    return ir::Load::make(soft_type(op->type), op->name, mutate(op->index), op->image, op->param,
                          mutate(op->predicate), op->alignment);
  }
  ir::Stmt visit(const ir::Allocate* op) override {
    return ir::Allocate::make(op->name, soft_type(op->type), op->memory_type, op->extents,
                              op->condition, mutate(op->body));
  }
};

}  // namespace

Halide::Type soft_type(Halide::Type type) {
  return is_f64(type) ? Halide::UInt(64, type.lanes()) : type;
}

ir::Stmt with_soft_f64(const ir::Stmt& s) {
  SoftF64 soften;
  const ir::Stmt result = soften.mutate(s);
  return soften.is_complete ? result : ir::Stmt();
}

}  // namespace halyard::internal::gpu
