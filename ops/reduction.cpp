#include "dsl/math.h"
#include "dsl/reducer.h"
#include "dsl/registry.h"
#include "ops/axis.h"

namespace halyard {
namespace {

Tensor row_peak(Op& op, const Tensor& x, const Loop& row) {
  auto peak = op.stage("peak");
  peak(row).maximize(x(row, op.reduce("k", "N")));
  return peak;
}

// Bridle, NIPS 1989. https://pytorch.org/docs/stable/generated/torch.nn.Softmax.html
void softmax(Op& op) {
  op.describe("y = exp(x) / sum(exp(x)), along the axis `dim`.");
  auto dim = op.param("dim", -1, "the axis to normalise");
  auto x = op.input("x", "[..., N]", {.last_axis = dim});
  auto y = op.output("y", "[..., N]", {.in_place = x});
  auto [row, col] = op.loops("row", "col");

  auto peak = row_peak(op, x, row);
  auto weights = op.stage("weights"), total = op.stage("total"), share = op.stage("share");
  weights(row, col) = exp_nonpositive(x(row, col) - peak(row));
  total(row) += weights(row, op.reduce("k", "N"));
  share(row) = 1 / total(row);
  y(row, col) = weights(row, col) * share(row);
}

// https://pytorch.org/docs/stable/generated/torch.nn.LogSoftmax.html
void log_softmax(Op& op) {
  op.describe("y = x - log(sum(exp(x))), along the axis `dim`.");
  auto dim = op.param("dim", -1, "the axis to normalise");
  auto x = op.input("x", "[..., N]", {.last_axis = dim});
  auto y = op.output("y", "[..., N]", {.in_place = x});
  auto [row, col] = op.loops("row", "col");

  auto peak = row_peak(op, x, row);
  auto total = op.stage("total"), log_total = op.stage("log_total");
  // The peaks' ones are counted apart, so that a probability near 1 keeps its digits.
  const Expr below = x(row, op.reduce("k", "N")) - peak(row);
  const Reducer sums = {
      {0.0f, 0.0f}, [](const Index& a, const Index& b) { return Index{a[0] + b[0], a[1] + b[1]}; }};
  total(row).reduce(
      sums, {select(below == 0, 0, exp_nonpositive(below)), select(below == 0, 1.0f, 0.0f)});
  // log(1 + rest), as in Goldberg, ACM Computing Surveys 1991.
  const Expr rest = total(row)[0] + (total(row)[1] - 1), whole = rest + 1;
  log_total(row) = select(whole == 1, rest, log(whole) * rest / (whole - 1));
  y(row, col) = x(row, col) - peak(row) - log_total(row);
}

// https://pytorch.org/docs/stable/generated/torch.argmax.html
void argmax(Op& op) {
  op.describe("The position of the first maximum along the last axis, or of the first NaN.");
  auto x = op.input("x", "[..., N]");
  auto y = op.output("y", "[...]", {.type = i64});
  op.require(op.dim("N") > 0, "x has an empty last axis, which has no maximum");
  auto row = op.loop("row"), k = op.reduce("k", "N");

  auto peak = row_peak(op, x, row), first = op.stage("first");
  const Expr found = is_nan(x(row, k)) || (!is_nan(peak(row)) && x(row, k) == peak(row));
  first(row).minimize(select(found, k, op.dim("N")));
  y(row) = first(row);
}

void add_up(Op& op, bool average) {
  auto dim = op.param("dim", -1, average ? "the axis to average" : "the axis to add up");
  auto x = op.input("x", "[..., A, I]", {.along = dim});
  auto y = op.output("y", "[..., I]", {.along = dim});
  auto [row, inner] = op.loops("row", "inner");
  axis_paths(op);

  auto total = op.stage("total");
  total(row, inner) += x(row, op.reduce("k", "A"), inner);
  y(row, inner) = average ? total(row, inner) / op.dim("A") : total(row, inner);
}

// https://pytorch.org/docs/stable/generated/torch.mean.html
void mean(Op& op) {
  op.describe("The mean along the axis `dim`, which y lacks.");
  add_up(op, true);
}

// https://pytorch.org/docs/stable/generated/torch.sum.html
void reduce_sum(Op& op) {
  op.describe("The sum along the axis `dim`, which y lacks.");
  add_up(op, false);
}

HALYARD_OPERATOR(softmax);
HALYARD_OPERATOR(log_softmax);
HALYARD_OPERATOR(argmax);
HALYARD_OPERATOR(mean);
HALYARD_OPERATOR(reduce_sum);

}  // namespace
}  // namespace halyard
