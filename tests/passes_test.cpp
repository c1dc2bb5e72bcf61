// The passes that only make a kernel faster: that they apply, and change no result.
#include <gtest/gtest.h>

#include "dsl/halyard.h"
#include "tests/support/callable.h"
#include "tests/support/families.h"

namespace halyard::test::passes_test {
namespace {

using testing::HasSubstr;

// Its columns are moved along by `shift`, and repeat the nearest where they run off an end.
void turn(Op& op) {
  auto x = op.input("x", "[M, N]"), y = op.output("y", "[N, M]");
  auto shift = op.param("shift", 0);
  auto row = op.loop("row", "M"), col = op.loop("col", "N");
  y(col, row) = 2 * x(row, clamp(col + clamp(shift, -99, 99), 0, op.dim("N") - 1));
}

std::string fault_in_turn(const Callable& call, DType dtype, const Shape& shape, int shift) {
  const Problem problem = Source("turn", dtype).problem({{"x", shape}}, {{"shift", shift}});
  const int64_t m = shape[0], n = shape[1];
  Values y({n, m}, dtype);
  for (int64_t i = 0; i < y.size(); ++i)
    y[i] = 2 * problem.inputs.at("x")[(i % m * n) + std::clamp<int64_t>((i / m) + shift, 0, n - 1)];
  return fault_in(call, problem, {{"y", y}});
}

TEST(Passes, GathersAndScattersAreTransposedWhereTheirElementsAreAdjacent) {
  for (const DType dtype : {f32, bf16}) {
    for (const std::string along : {"y.row", "y.col"}) {
      Schedule s = customize("turn", turn, {.dtype = dtype});
      const Name across = along == "y.row" ? "y.col" : "y.row";
      s.reorder(s.vectorize(along, 8), across);
      EXPECT_THAT(s.lowered(), testing::ContainsRegex("done[$0-9]*.0"));
      const Callable call = s.build();
      for (const Shape& shape : {Shape{19, 37}, Shape{8, 8}, Shape{33, 3}, Shape{1, 1}}) {
        for (const int shift : {0, 3, -11, 60, -60})
          EXPECT_EQ(fault_in_turn(call, dtype, shape, shift), "") << along << ' ' << shift;
      }
    }
  }
}

TEST(Passes, TheSmallestRangeOfSizesIsTestedFirst) {
  Schedule s = customize("rmsnorm");
  for (const int most : {8, 64}) s.specialize_up_to("N", most);
  const std::string code = s.lowered();
  ASSERT_THAT(code, HasSubstr("the_N <= 64"));
  EXPECT_LT(code.find("the_N <= 8"), code.find("the_N <= 64"));
}

#ifdef __x86_64__
TEST(Passes, AClampedVectorIsOneMaskedLoad) {
  Schedule s = customize("turn", turn, {.isa = "avx2"});
  s.reorder("y.col", "y.row");
  s.vectorize("y.col", 8);
  EXPECT_THAT(s.assembly(), HasSubstr("vmaskmov"));
}

TEST(Passes, RowsOfBf16AreWidenedInPairs) {
  Schedule s = customize("rmsnorm", {.dtype = bf16, .isa = "avx2"});
  s.compose("rmsnorm");
  // Only a tail is widened in order.
  EXPECT_THAT(s.lowered(), testing::ContainsRegex("concat_vectors..uint32x16.bitwise_and"));
  EXPECT_THAT(s.lowered(), testing::ContainsRegex("concat_vectors..uint32x8.bitwise_and"));
}

TEST(Passes, ATasksOwnArrayHasNoMaskedStores) {
  for (const char* op : {"softmax", "add_rmsnorm"}) {
    Schedule s = customize(op, {.isa = "avx2"});
    s.compose(op);
    EXPECT_THAT(s.lowered(), testing::ContainsRegex("predicate [^\n]*\n *out_y"));
    EXPECT_THAT(s.lowered(), Not(testing::ContainsRegex("predicate [^\n]*\n *stage_"))) << op;
  }
}
#endif

TEST(Compose, NamesAnOperatorThatHasNoSchedule) {
  Schedule s = customize("rmsnorm", {.target = "cuda"});
  EXPECT_THAT([&] { s.compose("rope_table"); }, refuses("rope_table has no GPU schedule"));
  EXPECT_THAT([&] { s.compose("rmsnrom"); }, refuses("did you mean 'rmsnorm'"));
}

}  // namespace
}  // namespace halyard::test::passes_test
