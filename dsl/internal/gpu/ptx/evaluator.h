// Turns expressions into PTX instructions.
#pragma once

#include "dsl/internal/gpu/ptx/arithmetic.h"
#include "dsl/internal/gpu/ptx/library.h"

namespace halyard::internal::gpu::ptx {

// One for each lane of a vector.
using Lanes = std::vector<Value>;

inline const Type kWord = Halide::UInt(32);

inline Value word(int64_t value) { return Arithmetic::constant(kWord, value); }

// What loads and stores name.
struct Array {
  std::string space;  // "global", "shared" or "local"; empty if it is in registers
  Value base;
  bool read_only = false;
  std::vector<Value> slots = {};  // in registers
};

// "u16", or "v4.b32" for a vector.
std::string access_suffix(Type type);

class Evaluator {
 public:
  // `capability` is 75 for sm_75.
  Evaluator(Assembler& assembler, Library& library, int capability)
      : math(assembler), assembler_(assembler), library_(library), capability_(capability) {}

  // The expression of a statement. Arrays may have changed since the last one.
  Lanes evaluate(const Expr& e);
  // Of an element, or of the words that words_from() names.
  Value address_of(const std::string& array, const Expr& index, Type type);
  // "%r1" or "{%r1, %r2}".
  std::string list(const Lanes& values);
  // "@%p1 ", or nothing if it is true.
  std::string guard(const Value& predicate);

  Arithmetic math;
  std::map<std::string, Lanes> variables;
  std::map<std::string, Array> arrays;

 private:
  Lanes lanes(const Expr& e);
  Value scalar(const Expr& e) { return lanes(e)[0]; }
  Lanes compute(const Expr& e);
  Lanes results(Type type, const std::string& text, Assembler::Moves moves);

  Value compute_scalar(const Expr& e);
  Value cast(const Value& value, Type type);
  Value reinterpret(const ir::Reinterpret* op);
  Value divide(const Expr& a, const Expr& b, bool remainder);
  Value compare(const std::string& test, const Expr& a, const Expr& b);
  Value conjunction(const Expr& e);
  Value pick(const std::vector<Value>& slots, const Value& index);
  Lanes load(const ir::Load* op, const Value& predicate, const Expr& otherwise);
  Lanes choose(const Expr& condition, const Expr& then, const Expr& otherwise);

  // calls.cpp
  Lanes call(const ir::Call* op);
  std::optional<Value> call_on_bits(const ir::Call* op);
  std::optional<Value> call_on_floats(const ir::Call* op);
  Value call_library(const ir::Call* op);
  Lanes multiply_matrices(const ir::Call* op);
  void copy(const ir::Call* op);

  // halves.cpp
  struct Code {  // see make_code()
    Value word, half;
    int bits, lowest;

    bool operator==(const Code&) const = default;
  };
  std::optional<Value> call_on_halves(const ir::Call* op);
  Value inserted(const Value& source, int64_t mask, int64_t others);
  Value widen_code(const Code& code);
  std::optional<Value> narrow_codes(const std::string& type, const Value& low, const Value& high);
  Value widen(const std::string& type, const Value& bits, int half);
  Value narrow(const std::string& type, const Value& low, const Value& high);

  Assembler& assembler_;
  Library& library_;
  int capability_;
  std::map<Expr, Lanes, Halide::ExprCompare> known_;
  std::map<Register, Code> codes_;  // what widen_code() has made
};

// Whether computing it where it is not wanted is harmless, and about as cheap as a jump.
bool is_cheap(const Expr& e, const std::map<std::string, Array>& arrays, int most_nodes);

}  // namespace halyard::internal::gpu::ptx
