// A Reducer as expressions, so that directives can apply it and a kernel's name can stand for it.
#pragma once

#include "dsl/internal/ir/expressions.h"

namespace halyard::internal {

// A stage has one type. So a state whose values differ in type is kept as their bits, in integers.
Expr to_bits(Halide::Type stored, const Expr& value);
Expr from_bits(Halide::Type type, const Expr& stored);

// The arguments in these expressions are state variables, and each state is as the stage stores it.
struct Reduction {
  static constexpr int kMostValues = 32;

  // One stage of a block. Its arguments are the term's values, and then the steps before it.
  struct Step {
    enum class Kind : uint8_t { value, sum, maximum };
    std::string name;
    Kind kind;
    Expr value, rough = {};
  };

  std::vector<Halide::Type> types;
  Index merge;  // of the values of one state, and then those of another
  Expr finish;
  std::vector<Step> steps;
  Index of_block;  // with the arguments of a step after the last; empty if the reducer has no such
                   // form
  Expr neutral;

  Index expressions() const;
};

}  // namespace halyard::internal
