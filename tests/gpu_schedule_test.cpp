// The directives for GPUs.
#include <gmock/gmock.h>

#include <cmath>

#include "dsl/halyard.h"
#include "dsl/internal/driver/catalog.h"
#include "schedules/gpu_recipes.h"
#include "tests/support/callable.h"

namespace halyard::test::gpu_schedule_test {
namespace {

using testing::HasSubstr;
using testing::Not;

void matmul(Op& op) {
  auto a = op.input("a", "[M, K]"), b = op.input("b", "[K, N]"), y = op.output("y", "[M, N]");
  auto [i, j] = op.loops("i", "j");
  auto k = op.reduce("k", "K");
  auto product = op.stage("product");
  product(i, j) += a(i, k) * b(k, j);
  y(i, j) = product(i, j);
}

Schedule loaded(const std::string& op, const std::string& directives,
                const std::string& target = "cuda") {
  Schedule s = op == "matmul" ? customize(op, matmul, {.target = target})
                              : customize(op, {.target = target});
  s.load("schedule('" + op + "', version=1, target='gpu')\n" + directives);
  return s;
}

void expect_refusal(const std::string& op, const std::string& directives,
                    const std::string& message, const std::string& target = "cuda") {
  EXPECT_THAT([&] { loaded(op, directives, target).build(); }, refuses(message)) << directives;
}

TEST(GpuDirectives, ShowInTheTree) {
  Schedule s = customize("gate_add", {.target = "cuda"});
  const Name round = s.gpu_spread(s.vectorize("y.col", s.lanes()), 256)[0];
  s.gpu_tile("y.row", 4);
  EXPECT_EQ(round.text(), "y.col_outer_round");
  EXPECT_THAT(
      testing::PrintToString(s.get_loops()),
      testing::AllOf(HasSubstr("for y.row_outer in gpu_blocks((rows + 3)//4):\n"
                               "  for y.row_inner in gpu_threads(4):\n"),
                     HasSubstr("for y.col_outer_thread in gpu_threads(fit((D + 3)//4, 256)):")));
}

TEST(GpuDirectives, LimitsAreCheckedInTheUsersNames) {
  const std::string tile = "gpu_tile('y.row', 'y.col', 16, 32)";
  EXPECT_NO_THROW(loaded("gate_add", tile).lowered());
  expect_refusal("gate_add", tile,
                 "a thread block would have 512 threads, and OpenCL allows 256: y.row_inner (16), "
                 "y.col_inner (32)",
                 "opencl");
  expect_refusal("gate_add", "gpu_tile('y.row', 'y.col', 64, 32)",
                 "2048 threads, and CUDA allows 1024");
  expect_refusal("gate_add", "gpu_threads('y.col', 2048)",
                 "y.col: the number of threads is 2048, expected 1 to 1024");
  expect_refusal("gate_add", "gpu_threads('y.col')", "y.col runs D times, which is not a constant");
  expect_refusal("gate_add", "gpu_lanes('y.col', 64)",
                 "y.col: the number of lanes is 64, expected 1 to 32");
  expect_refusal("gate_add", "gpu_lanes('y.col', 24)", "y.col_inner has 24 lanes");
  expect_refusal("gate_add", "gpu_spread('y.col', 100)", "expected a power of two");

  const std::string staged =
      "gpu_blocks('y.row'); split('y.col', 10000); buffer_at('x', 'y.col_outer');";
  expect_refusal("gate_add", staged,
                 "x_buffer has 10000 values at y.col_outer, and a thread has registers for 256");
  EXPECT_NO_THROW(loaded("gate_add", staged + "store_in('x_buffer', 'shared')").lowered());
  expect_refusal("gate_add", staged + "store_in('x_buffer', 'Shared')",
                 "40000 bytes of shared memory, and OpenCL allows 32768: x_buffer has 10000 values "
                 "at y.col_outer",
                 "opencl");
  expect_refusal("gate_add", "buffer_at('x', 'y.row')", "at y.row, x_buffer.col runs D times");

  Schedule s = customize("huge",
                         [](Op& op) {
                           auto [i, j] = op.loops("i", "j");
                           op.output("y", "[65536, 65536]", {.type = f32})(i, j) = 0.0f;
                         },
                         {.target = "cuda"});
  s.gpu_blocks("y.i");
  s.gpu_blocks("y.j");
  EXPECT_THAT([&] { s.build(); },
              refuses("the grid would have 4294967296 thread blocks or more, and the "
                      "limit is 2130706431: y.i (65536), y.j (65536)"));
}

TEST(GpuDirectives, WhatWouldRaceIsRefused) {
  expect_refusal("rmsnorm", "gpu_blocks('squares.k')",
                 "squares.k is a reduction, whose thread blocks would race");
  expect_refusal("gate_add", "gpu_blocks('y.col')",
                 "y.col is over thread blocks, and inside y.row, which is not");
  expect_refusal("rmsnorm",
                 "gpu_blocks('y.row'); gpu_blocks('y.col'); compute_at('inverse_rms', 'y.row')",
                 "inverse_rms must be inside y.col, since that is over thread blocks");
  expect_refusal("rmsnorm",
                 "gpu_tile('y.row', 'y.col', 1, 32); compute_at('inverse_rms', 'y.col_outer'); "
                 "compute_at('squares', 'y.col_outer')",
                 "in place, squares would read elements of x that y overwrites in another "
                 "iteration of y.col_outer");
  expect_refusal("rmsnorm", "gpu_threads('squares.k', 48)", "needs a power of two of them, not 48");
  expect_refusal(
      "rmsnorm",
      "gpu_threads('squares.k', 8); gpu_threads('squares.row', 8); reorder('squares.k_inner', "
      "'squares.row_inner')",
      "squares.k_inner reduces across threads, so no loop inside it can be over threads");
  expect_refusal("gate_add",
                 "split('y.col', 8); buffer_at('x', 'y.col_outer'); gpu_threads('x_buffer.col', "
                 "8); store_in('x_buffer', 'registers')",
                 "x_buffer.col_inner is over threads, which cannot see each other's registers");
  expect_refusal(
      "rmsnorm",
      "gpu_tile('y.row', 8); compute_at('squares', 'y.row_inner'); "
      "compute_at('inverse_rms', 'y.row_inner'); store_in('inverse_rms', 'shared')",
      "inverse_rms is shared by the thread block, and needs squares, which each thread of "
      "y.row_inner keeps for itself");
  expect_refusal(
      "gate_add",
      "split('y.col', 8); split('y.col_inner', 2); reorder('y.col_inner_inner', "
      "'y.col_inner_outer'); gpu_threads('y.col_inner_inner'); buffer_at('x', 'y.col_inner_inner')",
      "in place, x_buffer would also read beside the elements that y takes in one iteration of "
      "y.col_inner_inner");
  expect_refusal("cache_write", "buffer_at('slots', 'cache.token')", "cannot be buffered");
  expect_refusal("rmsnorm", "store_in('squares', 'shared')", "must be computed at a loop");
}

TEST(GpuDirectives, EachKindOfTargetRefusesTheOthers) {
  expect_refusal("gate_add", "parallel('y.row')",
                 "parallel is for the CPU, and this schedule is for CUDA");
  EXPECT_THAT([] { customize("gate_add").gpu_blocks("y.row"); }, refuses("gpu_blocks is for GPUs"));
  EXPECT_THAT(
      [] { customize("gate_add", {.target = "cuda"}).load("schedule('gate_add', version=1)"); },
      refuses("a GPU's has target=\"gpu\""));
  EXPECT_THAT([] { customize("gate_add").load("schedule('gate_add', target='GPU', version=1)"); },
              refuses("is for GPUs, not the CPU"));
  EXPECT_THAT([] { customize("gate_add").load("schedule('gate_add', target='gpu')"); },
              refuses("needs version=2"));
  EXPECT_THAT([] { fault_in(loaded("gate_add", "").build(), problems_for("gate_add", f32)[0]); },
              refuses("gate_add was built for CUDA, and the tensors are on the CPU"));
}

TEST(GpuDirectives, EachBuiltInSchedulePrintsAsTextThatLoadsOnBothBackEnds) {
  for (const std::string& op : kGpuOperators) {
    const internal::CatalogEntry entry = internal::find_operator(op);
    const Schedule cuda(
        entry.scheduled({f16, settings_for(op)}, internal::host_target(Backend::cuda)));
    const Schedule opencl(
        entry.scheduled({f32, settings_for(op)}, internal::host_target(Backend::opencl)));
    Schedule s = customize(op, {.target = "opencl", .variant = settings_for(op)});
    s.load(cuda.text());
    EXPECT_EQ(testing::PrintToString(s.get_loops()), testing::PrintToString(opencl.get_loops()))
        << op;
  }
}

TEST(GpuDirectives, RowsAreReducedByShufflesOnCudaAndInLocalMemoryOnOpencl) {
  const auto source = [](const std::string& target, DType dtype) {
    Schedule s = customize("layernorm", {.dtype = dtype, .target = target});
    s.compose("layernorm");
    return s.assembly();
  };
  EXPECT_THAT(source("cuda", f16), HasSubstr("shfl.sync.bfly"));
  for (const DType dtype : {f16, bf16}) {
    const std::string opencl = source("opencl", dtype);
    EXPECT_THAT(opencl, HasSubstr("CLK_LOCAL_MEM_FENCE"));
    for (const char* extra : {"cl_khr_fp16", "cl_khr_fp64", "double"})
      EXPECT_THAT(opencl, Not(HasSubstr(extra)));
  }
  // Within a warp, it takes no barrier.
  const std::string lanes =
      loaded("rmsnorm", "gpu_tile('squares.row', 4); gpu_lanes('squares.k', 32)").assembly();
  EXPECT_THAT(lanes, testing::AllOf(HasSubstr("shfl.sync.bfly"), Not(HasSubstr("bar.sync"))));
}

class GpuSchedule : public OnGpu {
 protected:
  const std::string target = info(GetParam()).name;

  void expect_right(const Schedule& s, const Problem& problem, const Tensors& expected,
                    const InPlace& in_place = {}) const {
    EXPECT_EQ(fault_in(s.build(), problem, expected, in_place, GetParam()), "") << s;
  }

  // In place.
  void expect_right(const std::string& op, const std::string& directives) const {
    for (const Problem& problem : {problems_for(op, f32)[0], problem_of_size(op, f32, 9, 128)})
      expect_right(loaded(op, directives, target), problem, reference(problem), {{"y", "x"}});
  }
};

TEST_P(GpuSchedule, WithNoDirectivesEachStageIsALaunchOfOneThread) {
  expect_right("layernorm", "");
  expect_right("rope", "");
}

TEST_P(GpuSchedule, AWarpTakesARow) {
  std::string directives = "gpu_tile('y.row', 4); gpu_lanes('y.col', 32);";
  for (const std::string stage : {"pivot", "total", "mean", "squares", "inverse_std"})
    directives += "compute_at('" + stage + "', 'y.row_inner');";
  expect_right("layernorm", directives + "gpu_lanes('total.k', 32); gpu_lanes('squares.k', 8)");
}

// Each thread reads the whole row, which the others are about to overwrite.
TEST_P(GpuSchedule, InPlaceStoresWaitForEveryThreadsLoads) {
  expect_right("rmsnorm",
               "gpu_blocks('y.row'); gpu_threads('y.col', 64); compute_at('squares', 'y.row'); "
               "compute_at('inverse_rms', 'y.row')");
}

TEST_P(GpuSchedule, AStageStopsWhereAnUnevenSplitOfItsConsumerDoes) {
  const std::string loops =
      "gpu_tile('y.row', 1); split('y.col', 4); gpu_threads('y.col_outer', 8); "
      "split('y.col_inner', 3);";
  expect_right("gate_add", loops + "buffer_at('x', 'y.col_inner_inner')");
  expect_refusal("gate_add", loops + "buffer_at('x', 'y.col_outer_inner')",
                 "would also read beside");
}

TEST_P(GpuSchedule, APartialSumOfOneTermStartsFromZero) {
  expect_right("rmsnorm", "rfactor('squares.k'); vectorize('squares_partial.k', 4)");
}

TEST_P(GpuSchedule, AGridHasMoreThan65535Blocks) {
  const Problem problem = problem_of_size("gate_add", f32, 2, 66000);
  expect_right(loaded("gate_add", "gpu_blocks('y.row'); gpu_blocks('y.col')", target), problem,
               reference(problem));
}

TEST_P(GpuSchedule, AProductIsTiledThroughSharedMemoryAndRegisters) {
  Schedule s = customize("matmul", matmul, {.target = target});
  const auto [rows, cols, row, col] = s.tile("y.i", "y.j", 16, 32);
  const auto [down, across, i, j] = s.tile(row, col, 2, 4);
  s.gpu_blocks(rows);
  s.gpu_blocks(cols);
  s.gpu_threads(down);
  s.gpu_threads(across);
  s.unroll(i);
  s.vectorize(j);
  s.compute_at("product", across);
  s.store_in("product", Memory::registers);
  const auto [step, k] = s.split("product.k", 8);
  s.reorder(step, k, "product.i", "product.j");
  s.unroll("product.i", 2);
  s.unroll("product.j", 4);
  for (const char* input : {"a", "b"}) {
    const StageLoops tile = s.buffer_at(input, step);
    s.store_in(tile, Memory::shared);
    s.gpu_threads(s.fuse(tile.loops()), 64);
  }

  std::mt19937 rng(1);
  for (const auto& [m, n, depth] : {std::array{37, 45, 19}, {32, 64, 16}, {3, 2, 0}}) {
    const Values a = random_values({m, depth}, f32, rng), b = random_values({depth, n}, f32, rng);
    const Problem problem{"matmul", {{"a", a}, {"b", b}}};
    expect_right(s, problem, reference(problem));
  }
}

TEST_P(GpuSchedule, ASoftmaxReducesToAMaximumThatKeepsNaN) {
  const auto softmax = [](Op& op) {
    op.types({f32, f64});
    auto x = op.input("x", "[..., N]"), y = op.output("y", "[..., N]", {.in_place = x});
    auto [row, col] = op.loops("row", "col");
    auto k = op.reduce("k", "N");
    auto top = op.stage("top"), total = op.stage("total");
    top(row).maximize(x(row, k));
    total(row) += exp(x(row, k) - top(row));
    y(row, col) = exp(x(row, col) - top(row)) / total(row);
  };
  for (const DType dtype : {f32, f64}) {
    Schedule s = customize("softmax", softmax, {.dtype = dtype, .target = target});
    schedule_rows_gpu(s, "y");
    std::mt19937 rng(1);
    Values x = random_values({3, 1000}, dtype, rng), y = x;
    x[1500] = NAN;
    for (int64_t row = 0; row < 3000; row += 1000) {
      double total = 0;
      for (int i = 0; i < 1000; ++i) total += std::exp(x[row + i]);
      for (int i = 0; i < 1000; ++i) y[row + i] = std::exp(x[row + i]) / total;
    }
    expect_right(s, {"softmax", {{"x", x}}}, {{"y", y}}, {{"y", "x"}});
  }
}

TEST_P(GpuSchedule, AStencilReadsItsHaloFromSharedMemory) {
  Schedule s = customize("blur",
                         [](Op& op) {
                           auto x = op.input("x", "[N]"), y = op.output("y", "[N - 2]");
                           auto i = op.loop("i");
                           auto square = op.stage("square");
                           square(i) = x(i) * x(i);
                           const Expr mirrored = op.dim("N") - 3 - i;
                           y(i) = square(mirrored) - square(mirrored + 2);
                         },
                         {.target = target});
  s.compute_at("square", s.gpu_tile("y.i", 32)[0]);
  s.gpu_threads("square.i", 32);
  std::mt19937 rng(1);
  const Values x = random_values({77}, f32, rng);
  Values y({75}, f32);
  for (int i = 0; i < 75; ++i) y[i] = (x[74 - i] * x[74 - i]) - (x[76 - i] * x[76 - i]);
  expect_right(s, {"blur", {{"x", x}}}, {{"y", y}});
}

// The host computes most of what depends on parameters alone.
TEST_P(GpuSchedule, TheDevicesFunctionsApplyToParameters) {
  const Schedule s = customize("scaled",
                               [](Op& op) {
                                 auto x = op.input("x", "[N]"), y = op.output("y", "[N]");
                                 auto p = op.param("p", -2.25);
                                 auto i = op.loop("i");
                                 y(i) = x(i) * pow(abs(p), 1.5f) + p % 2;
                               },
                               {.target = target});
  expect_right(s, {"scaled", {{"x", Values({2}, f32, {1, 2})}}},
               {{"y", Values({2}, f32, {5.125, 8.5})}});
}

TEST_P(GpuSchedule, AUsersOperatorRunsInOneLaunch) {
  const Schedule s(
      internal::find_operator("qk_norm").scheduled({}, internal::host_target(GetParam())));
  EXPECT_THAT(s.assembly(), Not(HasSubstr("qk_norm_1_")));
  std::mt19937 rng(1);
  Problem problem{"qk_norm", {}};
  Tensors expected;
  for (const auto& [name, heads] : {std::pair<std::string, int>{"q", 8}, {"k", 3}}) {
    const Values x = problem.inputs[name] = random_values({5, heads, 64}, f32, rng);
    const Values weight = problem.inputs[name + "_weight"] = random_values({64}, f32, rng);
    expected[name] = reference({"rmsnorm", {{"x", x}, {"weight", weight}}})["y"];
  }
  expect_right(s, problem, expected);
}

ON_EACH_GPU(GpuSchedule);

}  // namespace
}  // namespace halyard::test::gpu_schedule_test
