#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <numbers>

#include "tests/support/families.h"

namespace halyard::test {
namespace {

const Family& family_of(const std::string& op) {
  if (is_among(kPlainOperators, op)) return kPlain;
  if (is_among(kWindowOperators, op)) return kWindows;
  if (is_among(kImageOperators, op)) return kImages;
  if (is_among(kQuantizedOperators, op)) return kQuantized;
  if (is_among(kServingOperators, op)) return kServing;
  return is_among(kProductOperators, op) ? kProducts : kFused;
}

}  // namespace

double Problem::param(const std::string& name, double fallback) const {
  return params.contains(name) ? params.at(name) : fallback;
}

int64_t Problem::whole(const std::string& name, int64_t fallback) const {
  return static_cast<int64_t>(param(name, static_cast<double>(fallback)));
}

std::string Problem::label() const {
  std::string text = op;
  for (const auto& [name, values] : inputs)
    text += fmt::format(" {}:{}{}", name, info(values.dtype).name, values.shape);
  for (const auto& [name, value] : params) text += fmt::format(" {}={}", name, value);
  return text;
}

Values Source::indices(const Shape& shape, DType type, int64_t low, int64_t high) {
  Values values(shape, type);
  for (double& value : values.data)
    value = static_cast<double>(std::uniform_int_distribution(low, high)(rng));
  if (values.size() > 1)
    values[0] = static_cast<double>(high), values[1] = static_cast<double>(low);
  return values;
}

Problem Source::problem(const std::map<std::string, Shape>& shapes, Params params) {
  Problem made{op, {}, std::move(params)};
  for (const auto& [name, shape] : shapes) made.inputs[name] = random(shape);
  return made;
}

const double& broadcast(const Values& values, const Shape& to, int64_t i) {
  int64_t offset = 0, stride = 1;
  for (size_t n = 1; n <= values.shape.size(); ++n) {
    const int64_t extent = values.shape[values.shape.size() - n];
    offset += i % to[to.size() - n] % extent * stride;
    i /= to[to.size() - n];
    stride *= extent;
  }
  return values.data[offset];
}

Shape broadcast_shape(Shape a, Shape b) {
  if (a.size() < b.size()) std::swap(a, b);
  for (size_t n = 1; n <= b.size(); ++n) {
    if (a[a.size() - n] == 1) a[a.size() - n] = b[b.size() - n];
  }
  return a;
}

double activate(int64_t activation, double x) {
  switch (activation) {
    case 1: return x < 0 ? 0 : x;
    case 2: return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case 3:
      return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + (0.044715 * x * x * x)))) /
             2;
    case 4: return x / (1 + std::exp(-x));
    default: return x;
  }
}

std::vector<Problem> problems_for(const std::string& op, DType dtype) {
  Source source(op, dtype);
  return family_of(op).all(source);
}

Problem problem_of_size(const std::string& op, DType dtype, int64_t rows, int64_t width) {
  Source source(op, dtype);
  return family_of(op).of_size(source, rows, width);
}

std::vector<Problem> problems_with_extent(const std::string& op, DType dtype, int64_t extent) {
  Source source(op, dtype);
  return family_of(op).with_extent(source, extent);
}

std::vector<Problem> real_problems(const std::string& op, DType dtype) {
  Source source(op, dtype);
  return family_of(op).real(source);
}

Tensors reference(const Problem& problem) { return family_of(problem.op).reference(problem); }

}  // namespace halyard::test
