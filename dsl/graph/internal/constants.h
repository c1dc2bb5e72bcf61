// Reading constants, and computing with them while compiling.
#pragma once

#include "dsl/graph/internal/node.h"

namespace halyard::graph::internal {

// Whether these are constants of fixed shapes, and a result of so many elements is small enough to
// keep: no larger than one of them, or than 2^26.
bool can_precompute(const std::vector<Value>& inputs, const Dim& count);
// A constant's elements, in order.
std::string bytes_of(const Value& constant);
// Those of a constant of whole numbers, and such a constant of i64.
Shape integers_of(const Value& constant);
Value integer_constant(const Shape& shape, const Shape& integers);
// Its bytes are made only if something reads them.
Value lazy_constant(DType dtype, const Shape& shape, Attributes attributes,
                    std::function<std::string()> make);

Whole load_whole(DType dtype, const char* at);
// It wraps around.
void store_whole(DType dtype, Whole value, char* at);

// Whole numbers are exact, and reals are computed in f64 and rounded once.
Value precompute(const Pointwise& function, DType dtype, const Shape& shape,
                 const std::vector<Value>& inputs);

// Elements of one type, which a function of two can merge without rounding in between.
class Accumulator {
 public:
  Accumulator(DType dtype, const Pointwise& merge) : dtype_(dtype), merge_(merge) {}

  void start(const char* element) { load(0, element); }
  void add(const char* element);
  void store(char* to) const;

 private:
  void load(int slot, const char* element);

  DType dtype_;
  const Pointwise& merge_;
  std::array<double, 2> reals_{};
  std::array<Whole, 2> wholes_{};
};

}  // namespace halyard::graph::internal
