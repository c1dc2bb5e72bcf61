// What problems.h gives, for each family of operators.
#pragma once

#include "tests/support/problems.h"

namespace halyard::test {

// Makes random inputs for one operator.
class Source {
 public:
  Source(std::string op, DType dtype) : op(std::move(op)), dtype(dtype) {}

  Values random(const Shape& shape, double mean = 0) {
    return random_values(shape, dtype, rng, mean);
  }
  // From `low` to `high`, both of which occur.
  Values indices(const Shape& shape, DType type, int64_t low, int64_t high);
  Problem problem(const std::map<std::string, Shape>& shapes, Params params = {});

  std::string op;
  DType dtype;
  std::mt19937 rng{2024};
};

struct Family {
  std::vector<Problem> (*all)(Source&);
  Problem (*of_size)(Source&, int64_t rows, int64_t width);
  std::vector<Problem> (*with_extent)(Source&, int64_t extent);
  std::vector<Problem> (*real)(Source&);
  Tensors (*reference)(const Problem&);
};

extern const Family kFused, kPlain, kWindows, kImages, kProducts, kQuantized, kServing;
Tensors fused_reference(const Problem& problem);

// The element of `values` that NumPy's rules put at position i of a tensor of this shape.
const double& broadcast(const Values& values, const Shape& to, int64_t i);
Shape broadcast_shape(Shape a, Shape b);
// By its number: none, relu, gelu, gelu_tanh or silu.
double activate(int64_t activation, double x);

}  // namespace halyard::test
