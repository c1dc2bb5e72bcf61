// Values in PTX, and the operations on integers and predicates. An integer is kept as a sum of
// multiples of registers until an instruction needs it. So a constant ends up in the instruction's
// address, and the terms that a loop does not change are added up before it.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "dsl/internal/gpu/ptx/assembler.h"
#include "dsl/internal/ir/expressions.h"

namespace halyard::internal::gpu::ptx {

using Halide::Type;

// Only an integer of 32 or 64 bits has several terms, or both a term and a constant. A narrower one
// is extended to 32 bits, and the constant of a float is its bits.
struct Value {
  Type type;
  std::map<Register, int64_t> terms;
  int64_t constant = 0;

  bool is_constant() const { return terms.empty(); }
  bool operator==(const Value&) const = default;
};

Assembler::Width width_of(Type type);
// "s32", "f64" or "pred".
std::string suffix_of(Type type);

class Arithmetic {
 public:
  explicit Arithmetic(Assembler& assembler) : assembler_(assembler) {}

  static Value constant(Type type, int64_t value);
  static Value in(Type type, Register r) { return {type, {{r, 1}}}; }
  // Records that only these bits of a register can be set.
  Value limited(const Value& value, uint64_t bits);
  Value without_sign(const Value& value);

  // A register or an immediate.
  std::string operand(const Value& value);
  Register register_of(const Value& value);
  // "[%d1+16]"
  std::string address(Value value);
  // The result of `opcode` on these operands.
  Value apply(Type type, const std::string& opcode, const std::vector<Value>& operands);

  Value add(Value a, const Value& b, int64_t factor = 1);
  Value multiply(const Value& a, const Value& b);
  Value extreme(const Value& a, const Value& b, bool least);
  Value shift_right(const Value& a, int count);
  Value mask(const Value& a, int64_t bits);
  Value exclusive_or(const Value& a, const Value& b);
  // Between integer types.
  Value convert(const Value& a, Type type);
  bool is_nonnegative(const Value& a) const;

  // `test` is one of PTX's, such as "lt".
  Value compare(const std::string& test, const Value& a, const Value& b);
  Value negate(const Value& a);
  Value all_of(std::vector<Value> predicates);
  Value select(const Value& predicate, const Value& then, const Value& otherwise);

  bool unrolls = false;  // whether a loop is being unrolled
  Value counter;         // of the innermost loop that is not; outside any, a constant

 private:
  // The bits that may be set.
  uint64_t bits_of(const Value& value) const;
  // The value without its constant, if adding that carries nothing.
  std::optional<Value> without_disjoint_constant(const Value& value) const;
  // Extends a narrow integer again, after an operation that may have overflowed it.
  Value normalized(Value value);
  // A sum one of whose terms has bits flipped, as that sum with bits flipped. The addresses in a
  // swizzled row then all follow from one register.
  std::optional<Register> flipped_last(const Value& value);
  Value flip_in_loop(const Value& value, const Value& bits);
  Register add_term(std::optional<Register> sum, Register term, int64_t factor, Type type);

  Assembler& assembler_;
  std::map<Register, uint64_t> bits_;
  // For each register of 64 bits that extends one of 32, that one.
  std::map<Register, Value> extended_;
  std::map<Register, std::pair<Register, int64_t>> flips_;  // each is another ^ a constant
  std::set<Register> strides_;  // whose multiples tell the addresses of neighbours apart
  std::map<Register, std::vector<Value>> conjuncts_;  // of what all_of() has made
};

}  // namespace halyard::internal::gpu::ptx
