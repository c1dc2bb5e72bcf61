// A user's operator with two constants and no schedule.
#include "dsl/halyard.h"

namespace halyard::test {
namespace {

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

HALYARD_OPERATOR(gated);

}  // namespace
}  // namespace halyard::test
