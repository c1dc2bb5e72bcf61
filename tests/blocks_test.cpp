// The parts of the language that products and attention are built from.
#include <gtest/gtest.h>

#include <numbers>

#include "dsl/halyard.h"
#include "dsl/internal/driver/arguments.h"
#include "dsl/internal/driver/catalog.h"
#include "schedules/tiles.h"
#include "tests/support/callable.h"
#include "tests/support/families.h"

namespace halyard::test::blocks_test {
namespace {

using testing::HasSubstr;

// A recurrence whose values each read the others, which ends at a length from a tensor.
void recurrence(Op& op) {
  auto x = op.input("x", "[R, N]"), length = op.indices("length", "[R]", {.below = "N + 1"});
  auto y = op.output("y", "[R]");
  auto [row, col] = op.loops("row", "col");
  auto k = op.reduce("k", "N");
  auto doubled = op.stage("doubled"), state = op.stage("state");
  doubled(row, col).until(col, length(row)) = 2 * x(row, col);
  state(row).where(k < length(row)).fold({1, 0}, [&](const Index& s) {
    return Index{s[1] * 0.5f + doubled(row, k), s[0]};
  });
  y(row) = state(row)[0] - state(row)[1];
}

std::pair<Problem, Tensors> recurrence_problem() {
  Problem problem = Source("recurrence", f32).problem({{"x", {4, 9}}});
  problem.inputs["length"] = Values({4}, i64, {9, 0, 4, 1});
  Values y({4}, f32);
  for (int64_t row = 0; row < 4; ++row) {
    double a = 1, b = 0;
    for (int k = 0; k < problem.inputs["length"][row]; ++k)
      b = std::exchange(a, (b / 2) + (2 * problem.inputs["x"][(row * 9) + k]));
    y[row] = a - b;
  }
  return {problem, {{"y", y}}};
}

TEST(Fold, TakesItsStepsInOrderUnderEverySchedule) {
  const auto [problem, expected] = recurrence_problem();
  for (
      const std::string directives :
      {"", R"(vectorize("state.row", 2) unroll("state.k", 2))",
       R"(compute_at("state", "y.row") compute_at("doubled", "y.row"))",
       R"(split("doubled.col", 4) block("doubled") split("state.row", 3) split("state.k", 2) block("state"))"}) {
    Schedule s = customize("recurrence", recurrence);
    s.load(R"(schedule("recurrence", version=1) )" + directives);
    EXPECT_EQ(fault_in(s.build(), problem, expected), "") << directives;
  }
}

class GpuFold : public testing::TestWithParam<Backend> {};

TEST_P(GpuFold, KeepsItsStateInRegistersOrInTheWorkspace) {
  SKIP_WITHOUT(GetParam());
  const auto [problem, expected] = recurrence_problem();
  for (const std::string directives :
       {R"(gpu_blocks("y.row") compute_at("state", "y.row") compute_inline("doubled"))",
        R"(gpu_tile("state.row", 2))", R"(reorder("state.k", "state.row"))"}) {
    Schedule s = customize("recurrence", recurrence, {.target = info(GetParam()).name});
    s.load(R"(schedule("recurrence", version=1, target="gpu") )" + directives);
    EXPECT_EQ(fault_in(s.build(), problem, expected, {}, GetParam()), "") << directives;
  }
}

INSTANTIATE_TEST_SUITE_P(All, GpuFold, testing::ValuesIn(kGpus),
                         [](const auto& test) { return runtime::info(test.param).name; });

TEST(Fold, RefusesWhatWouldChangeItsOrder) {
  Schedule s = customize("recurrence", recurrence);
  EXPECT_THAT([&] { s.vectorize("state.k", 4); }, refuses("steps are in order"));
  EXPECT_THAT([&] { s.rfactor("state.k"); }, refuses("steps are in order"));
  s.split("state.k", 2);
  EXPECT_THAT([&] { s.reorder("state.k_inner", "state.k_outer"); }, refuses("steps are in order"));
  Schedule gpu = customize("recurrence", recurrence, {.target = "cuda"});
  gpu.gpu_threads("state.k", 4);
  EXPECT_THAT([&] { gpu.assembly(); }, refuses("steps are in order"));
}

TEST(Math, IsAccurateAndKeepsNan) {
  struct Case {
    Expr (*function)(const Expr&);
    double (*exact)(double);
    double low, high, power;  // the error may grow with this power of x
    double bound = 6e-7;
  };
  const std::vector<Case> cases = {
      {[](const Expr& x) { return exp2_nonpositive(x); }, [](double x) { return std::exp2(x); },
       -125, 0, 0},
      {[](const Expr& x) { return rough_exp2_nonpositive(x); },
       [](double x) { return std::exp2(x); }, -125, 0, 0, 1.1e-4},
      {exp_nonpositive, [](double x) { return std::exp(x); }, -86, 0, 1},
      {sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }, -80, 30, 1},
      {hyperbolic_tangent, [](double x) { return std::tanh(x); }, -12, 12, 0},
      {normal_cdf, [](double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }, -12, 8, 2}};
  for (const Case& c : cases) {
    Schedule s = customize("f", [&](Op& op) {
      auto x = op.input("x", "[N]"), y = op.output("y", "[N]");
      auto i = op.loop("i");
      y(i) = c.function(x(i));
    });
    s.vectorize("y.i", s.lanes());
    Values x({100'003}, f32);
    for (int64_t i = 0; i < x.size(); ++i)
      x[i] = rounded(f32, std::lerp(c.low, c.high, static_cast<double>(i) / 100'002));
    x[5] = x.data.back() = NAN;
    const Stored in(x), out(x);
    s.build()({{"x", &in.tensor}, {"y", &out.tensor}});
    const Values y = out.values();
    double worst = 0;
    for (int64_t i = 0; i < x.size(); ++i) {
      ASSERT_EQ(std::isnan(y[i]), std::isnan(x[i]));
      if (x[i] != 0 && !std::isnan(x[i]))
        worst = std::max(worst, std::abs((y[i] / c.exact(x[i])) - 1) /
                                    std::pow(std::max(std::abs(x[i]), 1.0), c.power));
    }
    EXPECT_LT(worst, c.bound) << &c - cases.data();
  }
}

TEST(Directives, OfLayoutSayWhyTheyDoNotApply) {
  Schedule s = customize("linear");
  EXPECT_THAT([&] { s.keep_narrow("sum"); }, refuses("not a plain copy"));
  EXPECT_THAT([&] { s.resize("keys", 4); }, refuses("size"));
  s.fuse("sum.row", "sum.col");
  EXPECT_THAT([&] { s.block("sum"); }, refuses("block it before that"));
  EXPECT_THAT([&] { s.fall_back(); }, refuses("before any other directive"));
  s.prepack(s.buffer("x"));
  EXPECT_THAT([&] { s.lowered(); }, refuses("it can read no input but weight"));
  EXPECT_THAT([] { customize("relu").block("y"); }, refuses("y may be in place"));
  EXPECT_THAT([] { customize("matmul").prepack("sum"); }, refuses("no input is declared constant"));
  EXPECT_THAT([] { customize("rope_table").fall_back(); }, refuses("no paths"));
}

TEST(Paths, AScheduleOfTheLastTakesAnyCallAndAnotherOnlyItsOwn) {
  const Problem one_row = problem_of_size("linear", f32, 1, 64),
                many = problem_of_size("linear", f32, 60, 64);
  EXPECT_EQ(fault_in(customize("linear").build(), one_row), "");
  Schedule s = customize("linear", {.variant = {{"path", "one_row"}}});
  EXPECT_THAT([&] { fault_in(s.build(), many); }, refuses("was built for"));
  s.fall_back();
  EXPECT_EQ(fault_in(s.build(), many), "");
}

// One side uses its root several times, and Halide gives such a value a name.
void either_curve(Op& op) {
  auto x = op.input("x", "[N]");
  auto y = op.output("y", "[N]");
  auto curved = op.param("curved", false);
  auto col = op.loop("col");
  const Expr root = sqrt(x(col));
  y(col) = branch(curved, root * root + root, x(col));
}

TEST(Branch, ComputesWhatOneSideUsesTwiceOnlyOnThatSide) {
  Schedule s = customize("either_curve", either_curve);
  s.vectorize("y.col", 4);
  const std::string code = s.lowered();
  const size_t root = code.find("sqrt");
  ASSERT_NE(root, std::string::npos);
  EXPECT_LT(code.find("if_then_else"), root) << code;
}

#ifdef __x86_64__
TEST(Tensorize, HandsATileToEachUnitAndRefusesWhatNoneTakes) {
  for (const std::string unit : {"amx", "avx512_bf16"}) {
    Schedule s = customize("matmul", {.dtype = bf16, .isa = unit});
    s.compose("matmul");
    EXPECT_THAT(s.assembly(), HasSubstr(unit == "amx" ? "halyard_tdpbf16ps" : "halyard_vdpbf16ps"));
    EXPECT_THAT(
        testing::PrintToString(s.get_loops()),
        HasSubstr(unit == "amx" ? "row_inner in tensorized(32)" : "row_inner in tensorized(8)"));
  }
  EXPECT_THAT([] { customize("matmul", {.isa = "avx512"}).tensorize("sum.row"); },
              refuses("avx512 has no matrix unit"));
  Schedule s = customize("matmul", {.dtype = bf16, .isa = "amx"});
  EXPECT_THAT([&] { s.tensorize("sum.row"); }, refuses("two stages that are kept in bf16"));
  for (const char* input : {"a", "b"}) s.keep_narrow(s.buffer(input));
  EXPECT_THAT([&] { s.tensorize("sum.row"); }, refuses("blocks of 32 rows"));
  const Tile tile = matrix_tile(s, "row", "col");
  block_tiles(s, "a_buffer", {tile.rows});
  block_tiles(s, "b_buffer", {tile.cols});
  block_tiles(s, "sum", {tile.rows, tile.cols});
  accumulate_on_unit(s, "sum", tile, "k");
  EXPECT_THAT([&] { s.assembly(); }, refuses("must lie in memory as"));
}

TEST(Tensorize, OneCallSumsAllTapsAndAmxIsSetUpForEachTask) {
  Schedule s = customize("conv2d", {.dtype = bf16, .isa = "amx"});
  s.compose("conv2d");
  const std::string code = s.lowered();
  EXPECT_THAT(code, testing::Not(HasSubstr("for (stage_sum.")));
  size_t at = 0;
  for (const char* next : {"parallel (out_y", "halyard_tdpbf16ps_begin", "for (out_y",
                           "halyard_tdpbf16ps(", "halyard_tdpbf16ps_end"})
    ASSERT_NE(at = code.find(next, at), std::string::npos) << next;
}
#endif

TEST(Lists, AreReadAsPeopleWriteThem) {
  const internal::Interface op = internal::find_operator("maxpool2d").interface();
  const auto kernel = [&](const char* text) {
    const std::vector<int64_t> words = internal::flatten(op, {{"kernel", text}}).params;
    return Shape{words[1], words[2]};
  };
  for (const char* text : {"3,2", "3, 2", "[3, 2]", "(3,2)"})
    EXPECT_EQ(kernel(text), (Shape{3, 2})) << text;
  EXPECT_EQ(kernel("3"), (Shape{3, 3}));
  EXPECT_THAT([&] { kernel("1,2,3"); }, refuses("kernel has 3 values, expected 1 or 2"));
  for (const char* text : {"", "3,", "3x2", "[3,2)"})
    EXPECT_THAT([&] { kernel(text); }, refuses("kernel")) << text;
}

}  // namespace
}  // namespace halyard::test::blocks_test
