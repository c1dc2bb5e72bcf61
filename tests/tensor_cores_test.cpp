// The directives for tensor cores and for alternatives, on a user's operators.
#include "schedules/tensor_cores.h"

#include "dsl/halyard.h"
#include "dsl/internal/driver/catalog.h"
#include "schedules/automatic.h"
#include "tests/support/callable.h"
#include "tests/support/families.h"

namespace halyard::test::tensor_cores_test {
namespace {

using testing::HasSubstr;
using testing::Not;

void define_product(Op& op, const TensorOptions& in, const TensorOptions& out) {
  auto x = op.input("x", "[M, K]", in), weight = op.input("weight", "[N, K]", in);
  auto y = op.output("y", "[M, N]", out);
  auto [row, col] = op.loops("row", "col");
  auto k = op.reduce("k", "K");
  auto sum = op.stage("sum");
  sum(row, col) += product(x(row, k), weight(col, k));
  y(row, col) = sum(row, col);
}

// A thread block is one warp. With `shared`, the operands go through shared memory.
Schedule by_hand(DType dtype, bool shared = false, const std::string& first = "") {
  const auto of_bytes = [](Op& op) { define_product(op, {.type = i8}, {.type = i32}); };
  const auto of_floats = [](Op& op) { define_product(op, {}, {}); };
  Schedule s = customize("op", dtype == i8 ? +of_bytes : +of_floats,
                         {.dtype = dtype == i8 ? f32 : dtype, .target = "cuda"});
  s.load("schedule('op', version=2, target='gpu')\n" + first);
  const auto [down, across, rows, cols] = s.tile("y.row", "y.col", 32, 16);
  s.gpu_blocks(down);
  s.gpu_blocks(across);
  s.gpu_fragments(rows, cols);
  s.compute_at("sum", across);
  const auto [slices, terms] = s.split("sum.k", 64);
  s.reorder(slices, "sum.row", "sum.col", terms);
  if (shared) {
    gpu_stage_operand(s, {s.buffer("x"), {"row", 32}, {"k", 64}}, slices, 32, 2);
    gpu_stage_operand(s, {s.buffer("weight"), {"col", 16}, {"k", 64}}, slices, 32, 2);
  }
  s.tensorize("sum.row");
  return s;
}

// Small whole numbers are exact in every type, and so are their sums.
void expect_right(const Schedule& s, DType dtype, int64_t rows = 37, int64_t cols = 21) {
  Source source("op", f32);
  const int most = dtype == i8 ? 127 : 9;
  for (const int64_t depth : {208, 75}) {
    const Problem problem{"linear",
                          {{"x", source.indices({rows, depth}, dtype, -most, most)},
                           {"weight", source.indices({cols, depth}, dtype, -most, most)}}};
    Tensors expected = reference(problem);
    if (dtype == i8) expected["y"].dtype = i32;
    EXPECT_EQ(fault_in(s.build(), {"op", problem.inputs}, expected, {}, Backend::cuda), "") << s;
  }
}

TEST(TensorCores, HaveAnInstructionForEachType) {
  SKIP_WITHOUT(Backend::cuda);
  for (const auto& [dtype, instruction] : {std::pair(f16, "f32.f16.f16.f32"),
                                           {bf16, "f32.bf16.bf16.f32"},
                                           {f32, "f32.tf32.tf32.f32"},
                                           {i8, "s32.s8.s8.s32"}}) {
    for (const bool shared : {false, true}) {
      const Schedule s = by_hand(dtype, shared, dtype == f32 ? "allow_tf32()" : "");
      const std::string ptx = s.assembly();
      EXPECT_THAT(ptx, HasSubstr(instruction));
      for (const char* word : {"ldmatrix", "cp.async"})
        EXPECT_EQ(ptx.find(word) != std::string::npos, shared) << instruction << " " << word;
      expect_right(s, dtype);
    }
  }
}

TEST(TensorCores, RoundF32OnlyWhenAsked) {
  EXPECT_THAT([] { by_hand(f32); }, refuses("or in f32 after allow_tf32()"));
  const auto automatic = [](bool asked) {
    Schedule s = customize("op", [](Op& op) { define_product(op, {}, {}); }, {.target = "cuda"});
    if (asked) s.allow_tf32();
    schedule_automatically(s);
    return s;
  };
  EXPECT_THAT(automatic(false).assembly(), Not(HasSubstr("mma.sync")));
  const Schedule asked = automatic(true);
  EXPECT_THAT(asked.assembly(), HasSubstr("tf32.tf32"));
  SKIP_WITHOUT(Backend::cuda);
  expect_right(asked, f32, 140, 136);
}

TEST(TensorCores, ServeAUsersOperatorsThatHaveNoSchedule) {
  for (const char* op : {"gated", "alibi_attention", "document_attention"}) {
    const Schedule s(
        internal::find_operator(op).scheduled({bf16, {}}, internal::host_target(Backend::cuda)));
    EXPECT_NE(s.assembly().find("mma.sync"), std::string::npos) << op;
  }
}

// A load through an index tensor gives NaN where it is left out, as past the end of a row.
TEST(TensorCores, MultiplyGatheredRowsOfAnyLength) {
  SKIP_WITHOUT(Backend::cuda);
  Source source("op", bf16);
  for (const char* path : {"few_rows", "many_rows"}) {
    const Schedule s(
        internal::find_operator("gathered_product")
            .scheduled({bf16, {{"path", path}}}, internal::host_target(Backend::cuda)));
    EXPECT_NE(s.assembly().find("mma.sync"), std::string::npos);
    for (const int64_t depth : {75, 72}) {
      const Tensors in = {{"table", source.random({9, depth})},
                          {"weight", source.random({21, depth})},
                          {"ids", source.indices({13}, i64, 0, 8)}};
      const Values x =
          reference({"embedding", {{"weight", in.at("table")}, {"ids", in.at("ids")}}}).at("y");
      EXPECT_EQ(fault_in(s.build(), {"op", in},
                         reference({"linear", {{"x", x}, {"weight", in.at("weight")}}}), {},
                         Backend::cuda),
                "")
          << path;
    }
  }
}

Schedule loaded(const std::string& directives, const std::string& target = "cuda") {
  Schedule s =
      customize("op", [](Op& op) { define_product(op, {}, {}); }, {.dtype = f16, .target = target});
  s.load("schedule('op', version=2, target='gpu')\n" + directives);
  return s;
}

const std::string kTiles =
    "gpu_blocks('y.row_outer'); gpu_blocks('y.col_outer'); compute_at('sum', 'y.col_outer');";

TEST(TensorCores, RefuseWhatTheyCannotDo) {
  const auto tiled = [](int rows, int depth) {
    return "tile('y.row', 'y.col', " + std::to_string(rows) + ", 8);" + kTiles +
           "gpu_fragments('y.row_inner', 'y.col_inner'); split('sum.k', " + std::to_string(depth) +
           "); reorder('sum.k_outer', 'sum.row', 'sum.col'); tensorize('sum.row');";
  };
  EXPECT_NO_THROW(loaded(tiled(16, 16)).lowered());
  EXPECT_THAT([&] { loaded(tiled(16, 16), "opencl"); }, refuses("OpenCL has no tensor cores"));
  for (const auto& [directives, message] : std::vector<std::pair<std::string, std::string>>{
           {tiled(8, 16), "a warp must have a multiple of 16 rows of sum"},
           {tiled(16, 24), "runs 24 times, expected a constant multiple of 16"},
           {tiled(2048, 16), "a lane has registers for 256 values"},
           {"tile('y.row', 'y.col', 16, 8);" + kTiles +
                "gpu_fragments('y.row_inner', 'y.col_inner'); split('sum.col', 16); split('sum.k', "
                "16);"
                "reorder('sum.col_outer', 'sum.k_outer', 'sum.row', 'sum.col_inner'); "
                "tensorize('sum.row')",
            "its splits must divide the 8 values of col"},
           {"gpu_fragments('y.row', 'y.col', 3)", "the width is 3, expected 2 or 8"},
           {"gpu_fragments('sum.k', 'sum.col')", "is a reduction"},
           {"gpu_fragments('y.row', 'sum.col')", "two loops of one stage"},
           {"otherwise()", "there is no begin_choice() before it"},
           {"begin_choice(); begin_choice()", "cannot be inside another"},
           {"begin_choice(); assume('aligned'); end_choice()",
            "the last alternative may assume nothing"},
           {"begin_choice(); assume('fast')", "aligned"},
           {"begin_choice()", "end_choice"}})
    EXPECT_THAT([&] { loaded(directives).lowered(); }, refuses(message)) << directives;
}

// Only the first alternative rounds to tf32, which shows which one a call took.
TEST(Alternatives, ACallTakesTheFirstThatSuitsIt) {
  SKIP_WITHOUT(Backend::cuda);
  Schedule s = customize("op", [](Op& op) { define_product(op, {}, {}); }, {.target = "cuda"});
  s.load(
      "schedule('op', version=2, target='gpu')\n"
      "begin_choice(); allow_tf32(); at_least('y.row', 'y.col', 6); bound('y.row', 4);"
      "tile('y.row', 'y.col', 16, 8);" +
      kTiles +
      "gpu_fragments('y.row_inner', 'y.col_inner'); split('sum.k', 16);"
      "reorder('sum.k_outer', 'sum.row', 'sum.col'); tensorize('sum.row');"
      "otherwise(); gpu_blocks('y.row'); gpu_blocks('y.col'); compute_at('sum', 'y.col'); "
      "end_choice()");
  const Callable product = s.build();
  for (const int64_t rows : {2, 3, 4, 5}) {
    const auto filled = [](const Shape& shape, double value) {
      return Values(shape, f32, std::vector(count_of(shape), value));
    };
    const double x = 1 + 0x1p-13;
    EXPECT_EQ(
        fault_in(product, {"op", {{"x", filled({rows, 1}, x)}, {"weight", filled({2, 1}, 1)}}},
                 {{"y", filled({rows, 2}, rows == 3 || rows == 4 ? 1 : x)}}, {}, Backend::cuda),
        "")
        << rows;
  }
}

}  // namespace
}  // namespace halyard::test::tensor_cores_test
