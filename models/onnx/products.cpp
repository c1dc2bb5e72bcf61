// Products of matrices.
#include <ranges>

#include "models/fusion/common.h"
#include "models/onnx/definitions.h"
#include "models/onnx/quantization.h"

namespace halyard::graph::internal {
namespace {

// About ten seconds. A larger product of constants is computed on each run.
constexpr double kMostConstantWork = 0x1p34;

Value precompute_product(const Value& a, const Value& b, const Dims& batch) {
  const int64_t rows = a.size(-2), depth = a.size(-1), cols = b.size(-1);
  const std::vector<double> left = a.broadcast(batch + Dims{rows, depth}).numbers(),
                            right = b.broadcast(batch + Dims{depth, cols}).numbers();
  const Shape shape = (batch + Dims{rows, cols}).fixed();
  std::vector<double> sums(count_of(shape));
  for (int64_t row = 0; row * cols < std::ssize(sums); ++row) {
    for (int64_t k = 0; k < depth; ++k) {
      const double factor = left[(row * depth) + k],
                   *line = &right[((row / rows * depth) + k) * cols];
      for (int64_t col = 0; col < cols; ++col) sums[(row * cols) + col] += factor * line[col];
    }
  }
  return constant(a.dtype(), shape, sums);
}

Value gemm(Operation& op) {
  const auto matrix = [&](size_t i, const char* name, const char* flag) {
    expect_rank(name, op[i], 2, 2);
    return op.integer(flag, 0) != 0 ? op[i].moved(0, 1) : op[i];
  };
  const Value a = matrix(0, "A", "transA"), b = matrix(1, "B", "transB");
  const double alpha = op.real("alpha", 1), beta = op.real("beta", 1);
  std::optional<Value> c;
  if (op.has(2))
    expect_one_type({a, op[2]}), c = unbroadcast(op[2].broadcast({a.dim(0), b.dim(1)}));
  // Then even a NaN in C has no effect.
  if (beta == 0) c.reset();
  expect_one_type({a, b});
  if (is_integer(a.dtype()) && (alpha != std::trunc(alpha) || beta != std::trunc(beta)))
    throw Unsupported("a fraction as the scale of whole numbers");
  // `linear` adds a bias for each column before it rounds. Anything else takes several kernels.
  const bool is_linear =
      alpha == 1 &&
      (!c || (beta == 1 && c->dim(0) == 1 && is_weight(b) && !can_precompute({a, b}, 0)));
  const auto operand = [&](const Value& x) { return is_linear ? x : widened(x); };
  const Value y = mul(matmul(operand(a), operand(b)), alpha);
  return (c ? add(y, mul(operand(*c), beta)) : y).cast(a.dtype());
}

// A tensor with a label for each axis. Those behind `...` are digits, counted from the right.
struct Labelled {
  Value value;
  std::string labels;

  bool has(char label) const { return labels.find(label) != std::string::npos; }
  Dims dims(const std::string& some) const {
    Dims sizes;
    for (const char label : some) sizes.push_back(value.dim(static_cast<int>(labels.find(label))));
    return sizes;
  }
  Value in_order(const std::string& wanted) const {
    Shape order;
    for (const char label : wanted) order.push_back(static_cast<int64_t>(labels.find(label)));
    return value.transposed(order);
  }
  // Those of its labels for which this holds.
  std::string filtered(const std::function<bool(char)>& holds) const {
    std::string some;
    std::ranges::copy_if(labels, std::back_inserter(some), holds);
    return some;
  }
};

std::string expanded(std::string term, size_t hidden) {
  const size_t dots = term.find("...");
  if (dots != std::string::npos)
    term.replace(dots, 3, std::string("9876543210").substr(10 - std::min<size_t>(hidden, 10)));
  return term;
}

// A label that appears twice takes a diagonal.
Labelled labelled(const Value& x, const std::string& term) {
  const size_t letters = std::ranges::count_if(
      term, [](char c) { return std::isalpha(static_cast<unsigned char>(c)) != 0; });
  const std::string all = expanded(term, x.rank() - std::min<size_t>(letters, x.rank()));
  if (std::ssize(all) != x.rank() ||
      (term.size() != letters && (term.size() != letters + 3 || all == term)))
    fail("{} does not label the axes of {}", quote(term), to_text(x.dims()));
  const Dims strides = *Layout::dense(x.dims()).strides();
  Dims shape, steps;
  std::string labels;
  for (int i = 0; i < x.rank(); ++i) {
    if (labels.find(all[i]) == std::string::npos)
      labels += all[i], shape.push_back(x.dim(i)), steps.emplace_back(0);
    if (!unify(shape[labels.find(all[i])], x.dim(i)))
      fail("the axes labelled {} in {} differ", all[i], to_text(x.dims()));
    steps[labels.find(all[i])] += strides[i];
  }
  return {labels == all ? x : x.viewed(Layout::strided(shape, steps)), labels};
}

Labelled summed(const Labelled& x, const std::string& needed) {
  const auto is_needed = [&](char c) { return needed.find(c) != std::string::npos; };
  const std::string kept = x.filtered(is_needed), rest = x.filtered(std::not_fn(is_needed));
  if (rest.empty()) return x;
  return {sum_of(flattened(x.in_order(kept + rest), static_cast<int>(kept.size())))
              .reshaped(x.dims(kept)),
          kept};
}

Labelled contracted(const Labelled& a, const Labelled& b, const std::string& needed) {
  const auto is_needed = [&](char c) { return needed.find(c) != std::string::npos; };
  const std::string batch = a.filtered([&](char c) { return b.has(c) && is_needed(c); }),
                    depth = a.filtered([&](char c) { return b.has(c) && !is_needed(c); }),
                    rows = a.filtered([&](char c) { return !b.has(c); }),
                    cols = b.filtered([&](char c) { return !a.has(c); });
  const Dims outer = broadcast_shape(a.dims(batch), b.dims(batch)),
             inner = broadcast_shape(a.dims(depth), b.dims(depth));
  const Value left =
                  a.in_order(batch + rows + depth)
                      .broadcast(a.dims(batch + rows) + inner)
                      .reshaped(a.dims(batch) + Dims{product_of(a.dims(rows)), product_of(inner)}),
              right =
                  b.in_order(batch + depth + cols)
                      .broadcast(b.dims(batch) + inner + b.dims(cols))
                      .reshaped(b.dims(batch) + Dims{product_of(inner), product_of(b.dims(cols))});
  return {(depth.empty() ? mul(left, right) : matmul(left, right))
              .reshaped(outer + a.dims(rows) + b.dims(cols)),
          batch + rows + cols};
}

// The operands are multiplied from left to right.
Value einsum(Operation& op) {
  std::string equation = op.text("equation", "");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::vector<Value> inputs = op.all_inputs();
  expect_one_type(inputs);
  const std::string given = equation.substr(0, arrow);
  if (std::ranges::count(given, ',') + 1 != std::ssize(inputs))
    fail("{} is not an equation of {} inputs", quote(equation), inputs.size());
  std::vector<Labelled> terms;
  std::set<char> labels;
  for (size_t start = 0; const Value& input : inputs) {
    const std::string term = given.substr(start, given.find(',', start) - start);
    start += term.size() + 1;
    terms.push_back(labelled(inputs.size() > 2 ? widened(input) : input, term));
    labels.insert(terms.back().labels.begin(), terms.back().labels.end());
  }
  std::string wanted = arrow == std::string::npos ? "..." : equation.substr(arrow + 2);
  for (const char c : labels) {
    if (arrow == std::string::npos && std::ranges::count(given, c) == 1) wanted += c;
  }
  wanted =
      expanded(wanted, std::ranges::count_if(labels, [](char c) { return std::isdigit(c) != 0; }));
  for (const char c : wanted) {
    if (!labels.contains(c) || std::ranges::count(wanted, c) > 1)
      fail("the result of {} has a label twice, or one that no input has", quote(equation));
  }
  const auto needed_after = [&](size_t i) {
    std::string needed = wanted;
    for (const Labelled& term : terms | std::views::drop(i + 1)) needed += term.labels;
    return needed;
  };
  Labelled result = summed(terms[0], needed_after(0));
  for (size_t i = 1; i < terms.size(); ++i)
    result = contracted(result, summed(terms[i], needed_after(i) + result.labels), needed_after(i));
  return result.in_order(wanted).cast(inputs[0].dtype());
}

void define_products(Definitions& d) {
  d["MatMul"] = [](Operation& op) { return matmul(op[0], op[1]); };
  d.insert({{"Gemm", gemm}, {"Einsum", einsum}});
}

HALYARD_DEFINITIONS(define_products);

}  // namespace

Value matmul(const Value& a, const Value& b) {
  expect_one_type({a, b});
  if (!unify(a.dim(-1), b.dim(b.rank() == 1 ? 0 : -2)))
    fail("{} cannot be multiplied by {}", to_text(a.dims()), to_text(b.dims()));
  if (b.rank() == 1) return selected(matmul(a, unsqueezed(b, 1)), -1, 0);
  if (a.rank() == 1) return selected(matmul(unsqueezed(a, 0), b), -2, 0);
  const Dims batch = broadcast_shape(dims_between(a, 0, a.rank() - 2),
                                     dims_between(b, 0, b.rank() - 2)),
             shape = batch + Dims{a.dim(-2), b.dim(-1)};
  if (a.dim(-1) == 0) return number_like(a, 0).broadcast(shape);
  if (!is_integer(a.dtype()) &&
      can_precompute({a, b}, max(product_of(shape),
                                 product_of(batch) * a.dim(-1) * max(a.dim(-2), b.dim(-1)))) &&
      static_cast<double>(product_of(shape).fixed()) * static_cast<double>(a.size(-1)) <=
          kMostConstantWork)
    return precompute_product(a, b, batch);
  if (const auto product = product_of_codes(a, b)) return *product;
  // The rules may have made sizes equal without making them alike.
  const auto fitted = [&](const Value& x, const Dims& inner) {
    Dims outer(batch.end() - (x.rank() - 2), batch.end());
    for (int i = 0; i < x.rank() - 2; ++i) outer[i] = x.dim(i) == 1 ? 1 : outer[i];
    return x.broadcast(outer + inner);
  };
  if (!is_integer(a.dtype()) && a.dtype() != f64)
    return add_node({"MatMul",
                     a.dtype(),
                     shape,
                     {fitted(a, {a.dim(-2), b.dim(-2)}), fitted(b, {b.dim(-2), b.dim(-1)})}});
  return selected(sum_of(mul(unsqueezed(a, -2), unsqueezed(b.moved(-2, -1), -3))), -1, 0);
}

}  // namespace halyard::graph::internal
