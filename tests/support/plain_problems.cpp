// Activations, arithmetic, reductions along an axis, and the operators that move elements.
#include <cmath>

#include "tests/support/families.h"

namespace halyard::test {
namespace plain {
namespace {

const Names kAlongAnAxis = {"mean", "reduce_sum", "batchnorm", "concat", "repeat"};

Problem shaped(Source& source, const Shape& shape, int64_t dim = -1) {
  const std::string& op = source.op;
  const auto axis = (dim + std::ssize(shape)) % std::ssize(shape);
  if (op == "silu_mul") return source.problem({{"gate", shape}, {"up", shape}});
  if (op == "add" || op == "mul") return source.problem({{"a", shape}, {"b", shape}});
  if (op == "embedding") {
    Problem problem = source.problem({{"weight", {9, shape.back()}}});
    problem.inputs["ids"] = source.indices({shape.begin(), shape.end() - 1},
                                           shape.back() % 2 == 0 ? DType::i32 : i64, 0, 8);
    return problem;
  }
  Problem problem = source.problem({{op == "concat" ? "a" : "x", shape}});
  if (is_among(kAlongAnAxis, op)) problem.params["dim"] = static_cast<double>(dim);
  if (op == "repeat") problem.params["times"] = 3;
  if (op == "concat") {
    Shape other = shape;
    other[axis] = shape[axis] / 2;
    problem.inputs["b"] = source.random(other);
  }
  for (const char* name : op == "batchnorm" ? std::vector{"weight", "bias", "mean", "var"}
                                            : std::vector<const char*>{})
    problem.inputs[name] = source.random({shape[axis]}, name == std::string("var") ? 8 : 0);
  return problem;
}

// Values at the edges, each in a row of its own.
Problem extreme(Source& source) {
  Problem problem = shaped(source, {8, 37});
  Values& x = std::ranges::max_element(problem.inputs, {}, [](const auto& input) {
                return input.second.size();
              })->second;
  for (int64_t i = 0; i < 37; ++i)
    x[i] = rounded(x.dtype, x[i] * 40), x[37 + i] = -INFINITY, x[74 + i] = 1;
  x[(3 * 37) + 36] = x[(4 * 37) + 9] = x[(4 * 37) + 2] = NAN;
  x[(5 * 37) + 4] = INFINITY;
  x[(6 * 37) + 33] = -INFINITY;
  return problem;
}

std::vector<Problem> all(Source& source) {
  const std::string& op = source.op;
  std::vector<Problem> list;
  for (const Shape& shape :
       {Shape{5, 211}, {1}, {3, 1}, {2, 3, 2, 17}, {3, 136}, {1, 4097}, {0, 8}})
    list.push_back(shaped(source, shape));
  if (op != "argmax") list.push_back(shaped(source, {3, 0}));
  list.push_back(extreme(source));
  for (const int dim : is_among(kAlongAnAxis, op) ? std::vector{0, 1, -2, 3} : std::vector<int>{})
    list.push_back(shaped(source, {3, 5, 2, 43}, dim));
  if (is_among(kAlongAnAxis, op)) list.push_back(shaped(source, {4, 19, 1}, 1));
  if (op == "repeat") list.emplace_back(shaped(source, {2, 3})).params["times"] = 0;
  if (op == "gelu") list.emplace_back(extreme(source)).params["approximate"] = 1;
  if (op != "add" && op != "mul") return list;
  for (const auto& [a, b] : {std::pair<Shape, Shape>{{2, 1, 40}, {7, 1}},
                             {{2, 5, 37}, {37}},
                             {{}, {3, 9}},
                             {{4, 1}, {0}},
                             {{1, 3, 1, 5}, {2, 1, 4, 5}}})
    list.push_back(source.problem({{"a", a}, {"b", b}}));
  return list;
}

std::vector<Problem> with_extent(Source& source, int64_t n) {
  std::vector<Problem> list = {shaped(source, {3, n}), shaped(source, {n, 5}),
                               shaped(source, {2, 8 * n})};
  if (!is_among(kAlongAnAxis, source.op)) return list;
  list.push_back(shaped(source, {n, 19}, 0));
  list.push_back(shaped(source, {3, n}, 0));
  return list;
}

// A vocabulary, an MLP, and a batch of feature maps.
std::vector<Problem> real(Source& source) {
  std::vector<Problem> list = {shaped(source, {2, 128256}), shaped(source, {9, 14336})};
  if (is_among(kAlongAnAxis, source.op)) list.push_back(shaped(source, {2, 2048, 7, 7}, 1));
  return list;
}

// A tensor as [outer, extent, inner] around one of its axes.
struct Around {
  Around(const Shape& shape, int64_t dim)
      : axis((dim + std::ssize(shape)) % std::ssize(shape)), extent(shape[axis]) {
    for (int64_t i = 0; i < std::ssize(shape); ++i)
      (i < axis ? outer : inner) *= i == axis ? 1 : shape[i];
  }

  int64_t axis, extent, outer = 1, inner = 1;
};

Values joined(const std::vector<Values>& parts, Shape shape, int64_t dim) {
  const Around whole(shape, dim);
  shape[whole.axis] = 0;
  for (const Values& part : parts) shape[whole.axis] += part.shape[whole.axis];
  std::vector<double> data;
  for (int64_t o = 0; o < whole.outer; ++o) {
    for (const Values& part : parts) {
      const int64_t run = part.shape[whole.axis] * whole.inner;
      data.insert(data.end(), part.data.begin() + (o * run), part.data.begin() + ((o + 1) * run));
    }
  }
  return {shape, parts.empty() ? f64 : parts[0].dtype, data};
}

Values sum(const Values& x, int64_t dim, bool average) {
  const Around around(x.shape, dim);
  Shape shape = x.shape;
  shape.erase(shape.begin() + around.axis);
  Values y(shape, x.dtype);
  const double divisor = average ? static_cast<double>(around.extent) : 1;
  for (int64_t i = 0; i < y.size(); ++i) {
    double total = 0, magnitude = 0;
    for (int64_t k = 0; k < around.extent; ++k) {
      const double term =
          x[((((i / around.inner) * around.extent) + k) * around.inner) + (i % around.inner)];
      total += term, magnitude += std::abs(term);
    }
    y.set(i, total / divisor, magnitude / divisor);
  }
  return y;
}

Values by_rows(const std::string& op, const Values& x) {
  const int64_t n = x.shape.back();
  Values y = op == "argmax" ? Values({x.shape.begin(), x.shape.end() - 1}, i64) : x;
  for (int64_t start = 0; start < x.size(); start += n) {
    int64_t best = start;
    for (int64_t i = start; i < start + n && !std::isnan(x[best]); ++i)
      best = std::isnan(x[i]) || x[i] > x[best] ? i : best;
    double total = 0;
    for (int64_t i = start; i < start + n; ++i) total += std::exp(x[i] - x[best]);
    if (op == "argmax") y[start / n] = static_cast<double>(best - start);
    for (int64_t i = start; op != "argmax" && i < start + n; ++i) {
      // The error of an exponent is a share of the power.
      const double below = x[i] - x[best], weight = std::exp(below) / total;
      op == "softmax" ? y.set(i, weight, weight * (1 - below))
                      : y.set(i, below - std::log(total), 1 - below + std::log(total));
    }
  }
  return y;
}

Values result(const Problem& problem) {
  const std::string& op = problem.op;
  const auto in = [&](const char* name) -> const Values& { return problem.inputs.at(name); };
  const int64_t dim = problem.whole("dim");
  if (op.ends_with("max")) return by_rows(op, in("x"));
  if (op == "mean" || op == "reduce_sum") return sum(in("x"), dim, op == "mean");
  if (op == "concat") return joined({in("a"), in("b")}, in("a").shape, dim);
  if (op == "repeat")
    return joined(std::vector(problem.whole("times"), in("x")), in("x").shape, dim);
  if (op == "add" || op == "mul") {
    Values y(broadcast_shape(in("a").shape, in("b").shape), in("a").dtype);
    for (int64_t i = 0; i < y.size(); ++i) {
      const double a = broadcast(in("a"), y.shape, i), b = broadcast(in("b"), y.shape, i);
      y[i] = op == "add" ? a + b : a * b;
    }
    return y;
  }
  if (op == "embedding") {
    Shape shape = in("ids").shape;
    const int64_t n = shape.emplace_back(in("weight").shape[1]);
    Values y(shape, in("weight").dtype);
    for (int64_t i = 0; i < y.size(); ++i)
      y[i] = in("weight")[(static_cast<int64_t>(in("ids")[i / n]) * n) + (i % n)];
    return y;
  }
  Values y = in(op == "silu_mul" ? "gate" : "x");
  const Around around(y.shape, dim);
  const int64_t activation = op == "relu"             ? 1
                             : op == "gelu"           ? 2 + problem.whole("approximate")
                             : op.starts_with("silu") ? 4
                                                      : 0;
  for (int64_t i = 0; i < y.size(); ++i) {
    const double x = y[i], gain = op == "silu_mul" ? in("up")[i] : 1,
                 value = activate(activation, x) * gain;
    // GELU is x/2 + x/2 erf(...), and SiLU has the error of its exponent.
    y.set(i, value,
          std::abs(op == "gelu" ? x : value * (activation == 4 ? 1 - std::min(x, 0.0) : 1)));
    if (op != "batchnorm") continue;
    const int64_t c = i / around.inner % around.extent;
    const double scale = in("weight")[c] / std::sqrt(in("var")[c] + 1e-5), mean = in("mean")[c],
                 bias = in("bias")[c];
    y.set(i, ((x - mean) * scale) + bias,
          std::abs(x * scale) + std::abs(mean * scale) + std::abs(bias));
  }
  return y;
}

constexpr Family kFamily = {
    all, [](Source& source, int64_t rows, int64_t width) { return shaped(source, {rows, width}); },
    with_extent, real, [](const Problem& problem) { return Tensors{{"y", result(problem)}}; }};

}  // namespace
}  // namespace plain

constinit const Family kPlain = plain::kFamily;

}  // namespace halyard::test
