// Quantized weights, and mixtures of experts.
#include <cmath>

#include "tests/support/families.h"
#include "tests/support/formats.h"

namespace halyard::test {
namespace quantized {
namespace {

// Multiples of 1/32 of which each 32 have the largest, so that rounding to 8 bits changes nothing.
void make_exact(Values& x) {
  for (int64_t i = 0; i < x.size(); ++i)
    x[i] = (i % 32 == i / 32 % 32 ? 127 : std::clamp(std::round(x[i] * 40), -127.0, 127.0)) / 32;
}

// `shape` counts values.
Problem with_weights(Source& source, const Shape& shape, const GgufFormat& format) {
  if (source.op == "linear_experts") return source.problem({{"weight", shape}});
  return {source.op, {{"weight", format.random(shape, source.rng)}}, {{"format", format.number}}};
}

void add_x(Source& source, Problem& problem, const Shape& shape, bool int8) {
  problem.inputs["x"] = source.random(shape);
  if (!int8 || source.op == "linear_experts") return;
  problem.params["arithmetic"] = 1;
  if (shape.back() != 96) make_exact(problem.inputs["x"]);
}

Problem linear(Source& source, Shape rows, int64_t k, int64_t n, bool int8, int activation = 0,
               const GgufFormat& format = kGgufFormats[0]) {
  Problem problem = with_weights(source, {n, k}, format);
  rows.push_back(k);
  add_x(source, problem, rows, int8);
  problem.params["activation"] = activation;
  if (activation % 2 == 0) problem.inputs["bias"] = source.random({n});
  rows.back() = n;
  if (activation == 1 || activation == 2) problem.inputs["residual"] = source.random(rows);
  return problem;
}

Problem embedding(Source& source, const Shape& ids, int64_t width) {
  Problem problem = with_weights(source, {11, width}, kGgufFormats[0]);
  problem.inputs["ids"] = source.indices(ids, i64, 0, 10);
  return problem;
}

struct Routing {
  int64_t tokens, slots, experts;
  bool shares_x = true;
};

Problem experts(Source& source, const Routing& r, int64_t k, int64_t n, bool int8) {
  Problem problem = with_weights(source, {r.experts, n, k}, kGgufFormats[0]);
  add_x(source, problem, {r.tokens, r.shares_x ? 1 : r.slots, k}, int8);
  problem.inputs["ids"] =
      source.indices({r.tokens, r.slots}, r.shares_x ? i64 : DType::i32, 0, r.experts - 1);
  return problem;
}

// The rows of an embedding or of a linear layer, or else tokens that each name two experts.
Problem any(Source& source, int64_t rows, int64_t k, int64_t n, bool int8) {
  if (source.op != "linear_experts") k = (k + 31) / 32 * 32;
  if (source.op == "embedding_quantized") return embedding(source, {rows}, k);
  return source.op == "linear_quantized" ? linear(source, {rows}, k, n, int8)
                                         : experts(source, {rows, 2, 3}, k, n, int8);
}

std::vector<Problem> all(Source& source) {
  if (source.op == "embedding_quantized") {
    return {embedding(source, {7}, 96), embedding(source, {}, 32), embedding(source, {2, 3}, 288),
            embedding(source, {0}, 32)};
  }
  std::vector<Problem> list;
  for (const bool int8 : {false, true}) {
    if (int8 && source.op == "linear_experts") break;
    list.insert(list.end(), {any(source, 19, 85, 37, int8), any(source, 1, 1, 1, int8),
                             any(source, 1, 540, 70, int8), any(source, 0, 32, 4, int8),
                             any(source, 3, 32, 0, int8), any(source, 2, 0, 4, int8)});
    for (const int64_t rows : {1, 5})
      list.emplace_back(any(source, rows, 64, 9, int8)).inputs["x"][18] = NAN;
    if (source.op == "linear_quantized") {
      list.push_back(linear(source, {2, 3}, 160, 29, int8, 2));
      list.push_back(linear(source, {131}, 32, 7, int8, 1));
      std::ranges::fill(list.emplace_back(linear(source, {}, 64, 3, int8, 4)).inputs["x"].data, 0);
      continue;
    }
    list.push_back(experts(source, {5, 3, 40, false}, 32, 6, int8));
    // More than a tile of tokens for one expert, and each token names it twice.
    std::ranges::fill(
        list.emplace_back(experts(source, {35, 2, 2}, 32, 3, int8)).inputs["ids"].data, 1);
  }
  return list;
}

Problem of_size(Source& source, int64_t rows, int64_t width) {
  return any(source, rows, (width + 7) / 8, (width + 7) / 8, true);
}

std::vector<Problem> with_extent(Source& source, int64_t n) {
  const bool int8 = n % 2 == 1;
  std::vector<Problem> list = {any(source, n, 9, 33, int8)};
  for (const int64_t rows : {1, 5, 50})
    list.insert(list.end(), {any(source, rows, n, 9, int8), any(source, rows, 9, n, int8)});
  return list;
}

std::vector<Problem> real(Source& source) {
  if (source.op.starts_with("linear_experts")) {
    return {experts(source, {1, 8, 16}, 2048, 40, true),
            experts(source, {40, 8, 128, false}, 768, 8, false)};
  }
  return {any(source, 1, 14336, 96, true), any(source, 1, 4096, 96, false),
          any(source, 8, 4096, 130, true), any(source, 70, 2048, 72, false),
          any(source, 197, 1536, 40, true)};
}

// How far rounding to 8 bits moves each value, with a scale for each 32.
std::vector<double> rounding_errors(const Values& x) {
  std::vector<double> errors(x.size());
  for (int64_t first = 0; first < x.size(); first += 32) {
    double step = 0;
    for (int64_t i = first; i < first + 32; ++i) step = std::max(step, std::abs(x[i]) / 127);
    for (int64_t i = first; i < first + 32 && step > 0; ++i)
      errors[i] = std::abs(std::remainder(x[i], step));
  }
  return errors;
}

Values multiply(const Problem& problem, const Values& weight) {
  const Values& x = problem.inputs.at("x");
  const Values* ids = problem.inputs.contains("ids") ? &problem.inputs.at("ids") : nullptr;
  const int64_t depth = x.shape.back(), n = weight.shape.end()[-2];
  Shape shape = ids != nullptr ? ids->shape : Shape(x.shape.begin(), x.shape.end() - 1);
  shape.push_back(n);
  Values y(shape, x.dtype);
  y.leeway.resize(y.size());
  const std::vector<double> errors =
      problem.whole("arithmetic") == 1 ? rounding_errors(x) : std::vector<double>(x.size());
  // Tensor cores take an x of f32 in bf16, if int8 is allowed. Past 48 rows, they take the decoded
  // weights in the type of x.
  const bool is_narrow =
      problem.on_tensor_cores && (x.dtype != f32 || problem.whole("arithmetic") == 1);
  const DType type = x.dtype == f32 ? bf16 : x.dtype;
  const bool rounds_weights = is_narrow && ids == nullptr && y.size() > 48 * n;
  for (int64_t i = 0; i < y.size(); ++i) {
    const int64_t row = ids != nullptr && x.shape[1] == 1 ? i / n / shape[1] : i / n;
    const int64_t col = (ids != nullptr ? static_cast<int64_t>((*ids)[i / n]) * n : 0) + (i % n);
    double sum = problem.inputs.contains("bias") ? problem.inputs.at("bias")[col] : 0;
    double magnitude = std::abs(sum);
    if (problem.inputs.contains("residual"))
      sum += problem.inputs.at("residual")[i],
          magnitude += std::abs(problem.inputs.at("residual")[i]);
    for (int64_t k = 0; k < depth; ++k) {
      const double w = weight[(col * depth) + k], term = w * x[(row * depth) + k];
      sum += term, magnitude += std::abs(term);
      const double own = x[(row * depth) + k];
      y.leeway[i] +=
          is_narrow
              ? std::abs(((rounds_weights ? rounded(type, w) : w) * rounded(type, own)) - term)
              : std::abs(w) * errors[(row * depth) + k];
    }
    y.set(i, activate(problem.whole("activation"), sum), magnitude);
  }
  return y;
}

Tensors answer(const Problem& problem) {
  Values weight = problem.inputs.at("weight");
  if (problem.params.contains("format"))
    weight = std::ranges::find(kGgufFormats, problem.whole("format"), &GgufFormat::number)
                 ->decoded(weight);
  if (problem.op != "embedding_quantized") return {{"y", multiply(problem, weight)}};
  return reference({"embedding", {{"weight", weight}, {"ids", problem.inputs.at("ids")}}});
}

constexpr Family kFamily = {all, of_size, with_extent, real, answer};

}  // namespace
}  // namespace quantized

constinit const Family kQuantized = quantized::kFamily;

Problem int8_problem(const GgufFormat& format, int64_t rows, int64_t depth, int64_t cols) {
  Source source("linear_quantized", f32);
  return quantized::linear(source, {rows}, depth, cols, true, 0, format);
}

}  // namespace halyard::test
