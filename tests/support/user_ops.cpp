// A user's operators, which have no schedules.
#include "dsl/halyard.h"

namespace halyard::test {
namespace {

// It has two constants.
void gated(Op& op) {
  auto x = op.input("x", "[M, K]");
  auto gate = op.input("gate", "[N, K]", {.constant = true}),
       up = op.input("up", "[N, K]", {.constant = true});
  auto y = op.output("y", "[M, N]");
  auto [row, col] = op.loops("row", "col");
  auto k = op.reduce("k", "K");
  auto gates = op.stage("gates"), ups = op.stage("ups");
  gates(row, col) += product(x(row, k), gate(col, k));
  ups(row, col) += product(x(row, k), up(col, k));
  y(row, col) = max(gates(row, col), 0) * ups(row, col);
}

void gathered_product(Op& op) {
  auto table = op.input("table", "[V, K]"), weight = op.input("weight", "[N, K]");
  auto ids = op.indices("ids", "[M]", {.below = "V"});
  auto y = op.output("y", "[M, N]");
  auto [row, col] = op.loops("row", "col");
  auto k = op.reduce("k", "K");
  auto rows = op.stage("rows"), sum = op.stage("sum");
  rows(row, k) = table(ids(row), k);
  sum(row, col) += product(rows(row, k), weight(col, k));
  y(row, col) = sum(row, col);
}

void masked_codes(Op& op) {
  auto codes = op.input("codes", "[N]", {.type = i8}),
       mask = op.input("mask", "[N]", {.type = boolean});
  auto y = op.output("y", "[N]", {.type = u8}),
       negative = op.output("negative", "[N]", {.type = boolean});
  auto i = op.loop("i");
  y(i) = select(mask(i), 3 * codes(i), 7);
  negative(i) = codes(i) < 0;
}

HALYARD_OPERATOR(gated);
HALYARD_OPERATOR(gathered_product);
HALYARD_OPERATOR(masked_codes);

}  // namespace
}  // namespace halyard::test
