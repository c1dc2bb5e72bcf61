// Dense float64 tensors, and number formats written out from their definitions.
#pragma once

#include <cstdint>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "dsl/dtype.h"

namespace halyard::test {

using Shape = std::vector<int64_t>;

int64_t count_of(const Shape& shape);

struct Values {
  Values() = default;
  explicit Values(Shape s, DType t = f64) : shape(std::move(s)), dtype(t), data(count_of(shape)) {}
  Values(Shape s, DType t, std::vector<double> d)
      : shape(std::move(s)), dtype(t), data(std::move(d)) {}

  double& operator[](int64_t i) { return data[i]; }
  double operator[](int64_t i) const { return data[i]; }
  int64_t size() const { return std::ssize(data); }
  void set(int64_t i, double value, double magnitude_of_terms) {
    magnitude.resize(data.size());
    data[i] = value, magnitude[i] = magnitude_of_terms;
  }

  Shape shape;
  DType dtype = f64;  // the type to store them in
  std::vector<double> data;
  // Of a reference: the sum of the magnitudes of each element's terms. By default, its own.
  std::vector<double> magnitude;
  // And how far each may be moved by a rounding that the operator's contract allows.
  std::vector<double> leeway;
};

using Tensors = std::map<std::string, Values>;
using Params = std::map<std::string, double>;

double decode(DType dtype, uint64_t bits);
// To nearest, ties to even.
uint64_t encode(DType dtype, double value);
inline double rounded(DType dtype, double value) { return decode(dtype, encode(dtype, value)); }

// Normally distributed, and exact in the type.
Values random_values(const Shape& shape, DType dtype, std::mt19937& rng, double mean = 0);

// "" if each value is within one rounding of the expected one, plus what f32 arithmetic (or f64)
// can lose against its own terms. NaN and infinity must match.
std::string mismatch(const Values& got, const Values& expected);

}  // namespace halyard::test
