// The directives.
#include <gtest/gtest.h>

#include <regex>
#include <sstream>

#include "dsl/halyard.h"
#include "dsl/internal/driver/catalog.h"
#include "dsl/internal/driver/compiler.h"
#include "schedules/recipes.h"
#include "tests/support/callable.h"
#include "tests/support/families.h"

namespace halyard::test::schedule_test {
namespace {

using testing::HasSubstr;
using testing::Not;

std::string tree(const Schedule& s) {
  std::ostringstream out;
  out << s.get_loops();
  return out.str();
}

Schedule loaded(const std::string& op, const std::string& directives) {
  Schedule s = customize(op);
  s.load("schedule('" + op + "', version=1)\n" + directives);
  return s;
}

void expect_right(const Schedule& s, const std::string& op) {
  const Callable f = s.build();
  EXPECT_EQ(fault_in(f, problems_for(op, f32)[0]), "");
  EXPECT_EQ(fault_in(f, problem_of_size(op, f32, 300, 512)), "");
}

TEST(Schedule, RopesLoopsUnderItsHeadLoopAreReachedByName) {
  Schedule s = customize("rope", {.dtype = bf16, .target = "cpu"});
  const auto rotate = s.get_loops()["rotate"];
  const auto [group, head] = s.split(rotate["head"], s.knob("heads_per_task", {2, 1, 8}));
  s.reorder(group, rotate["token"], head, rotate["pair"]);
  s.parallel(s.fuse(group, rotate["token"]));
  s.unroll(head);
  s.vectorize(rotate["pair"], 8);
  EXPECT_THAT(tree(s), HasSubstr("for rotate.batch in range(B):\n"
                                 "  for rotate.head_outer_token in parallel(((H + 1)//2)*S):\n"
                                 "    for rotate.head_inner in unrolled(2):\n"
                                 "      for rotate.pair_outer in range((R + 14)//16):\n"
                                 "        for rotate.pair_inner in vectorized(8):\n"));
  EXPECT_EQ(fault_in(s.build(), problems_for("rope", bf16)[0]), "");
}

TEST(Schedule, AMisspeltNameGetsTheNearestAndTheTree) {
  Schedule s = customize("rope");
  EXPECT_THAT(
      [&] { s.get_loops()["rotate"]["haed"]; },
      refuses("rotate has no loop 'haed'; did you mean 'head'?\n" + tree(s).substr(0, 200)));
  EXPECT_THAT([&] { s.split("rotat.head", 2); },
              refuses("no stage 'rotat'; did you mean 'rotate'?"));
  EXPECT_THAT([&] { s.parallel("head"); }, refuses("name one as \"stage.loop\""));
  s.split("rotate.head", 2);
  EXPECT_THAT([&] { s.parallel("rotate.head"); },
              refuses("rotate.head was split into head_outer and head_inner"));
  EXPECT_THAT([] { customize("rmsnrom"); }, refuses("did you mean 'rmsnorm'?"));
}

TEST(Schedule, ARefusedDirectiveChangesNothing) {
  Schedule s = customize("rmsnorm");
  const std::string before = tree(s) + s.text();
  EXPECT_THAT([&] { s.tile("y.row", "y.col", 4, -1); }, refuses("the factor is -1"));
  EXPECT_THAT(
      [&] { s.load("schedule('rmsnorm', version=1)\nsplit('y.row', 2)\nparallel('squares.k')"); },
      refuses("would race"));
  EXPECT_EQ(tree(s) + s.text(), before);
}

TEST(Schedule, TilesAndPipelines) {
  Schedule s = customize("gate_add");
  const auto [rows, cols, row, col] = s.tile("y.row", "y.col", 3, 16);
  s.parallel(s.fuse(rows, cols));
  s.vectorize(col);
  EXPECT_EQ(s.pipeline(row).text(), "y.row_inner_outer");
  EXPECT_THAT(tree(s), HasSubstr("for y.row_inner_inner in unrolled(2):"));
  expect_right(s, "gate_add");
}

TEST(Schedule, BuffersStageAnInputOrAResult) {
  Schedule s = customize("rmsnorm");
  s.compute_at("squares", "y.row");
  s.compute_at("inverse_rms", "y.row");
  s.vectorize(s.buffer_at("x", "y.row").loops().back(), s.lanes());
  EXPECT_EQ(s.buffer_at("y", s.split("y.col", 32)[0]).text(), "y_buffer");
  s.buffer_at("squares", "squares.row");
  EXPECT_THAT(tree(s), HasSubstr("for y.row in range(rows):\n  for x_buffer.row in range(1):"));
  EXPECT_THAT(tree(s), HasSubstr("for squares_buffer.k in range(N):"));
  expect_right(s, "rmsnorm");
}

TEST(Schedule, RfactorLetsAReductionRunInParallel) {
  Schedule s = customize("rmsnorm_bwd");
  const auto [block, row] = s.split("gradient.row", 7);
  EXPECT_THAT([&] { s.parallel("gradient.row_outer"); }, refuses("rfactor it first"));
  s.parallel(s.rfactor(block)["row_outer"]);
  expect_right(s, "rmsnorm_bwd");
}

void weigh(Op& op) {
  auto x = op.input("x", "[..., N]"), y = op.output("y", "[..., N]");
  auto [row, col] = op.loops("row", "col");
  op.path({{"short", op.dim("N") <= 40}, {"general"}});
  auto total = op.stage("total");
  total(row) += abs(x(row, op.reduce("k", "N")));
  y(row, col) = x(row, col) * total(row);
}

TEST(Schedule, AColumnMajorKernelTakesAnyNumberOfRows) {
  EXPECT_THAT([&] { customize("weigh", weigh).column_major(); }, refuses("a path that bounds it"));
  EXPECT_THAT([&] { customize("argmax").column_major(); }, refuses("like [..., N]"));
  Schedule s = customize("weigh", weigh, {.variant = {{"path", "short"}}});
  s.column_major();
  EXPECT_THAT([&] { s.reduce_pairwise("total.k", 6); }, refuses("a power of two"));
  const Name tile = s.vectorize("y.row", 16);
  s.reorder(tile, "y.col");
  for (const Name& stage : {Name(s.reduce_pairwise("total.k", 8)), Name("total")})
    s.compute_at(stage, tile);
  const Callable call = s.build();
  for (const Shape& shape : {Shape{5}, Shape{1, 1}, Shape{33, 40}, Shape{3, 700, 3}}) {
    const Problem problem = Source("weigh", f32).problem({{"x", shape}});
    const Values& x = problem.inputs.at("x");
    const int64_t n = shape.back();
    Values y(shape, f32);
    for (int64_t i = 0; i < y.size() * n; ++i)
      y[i / n] += x[i / n] * std::abs(x[(i / n / n * n) + (i % n)]);
    EXPECT_EQ(fault_in(call, problem, {{"y", y}}), "");
  }
}

TEST(Schedule, TheRecipeForRowsMayFollowOtherDirectivesOnEveryPath) {
  Schedule s = customize("rmsnorm", {.variant = {{"path", "short_rows"}}});
  s.prefetch("x", "squares.row");
  schedule_rows(s, "y", "x");
  EXPECT_THAT(s.text(), Not(HasSubstr("column_major")));
  const Problem problem = Source("rmsnorm", f32).problem({{"x", {40, 7}}, {"weight", {7}}});
  EXPECT_EQ(fault_in(s.build(), problem), "");
}

TEST(Schedule, OutputsOfDifferentSizesShareLoops) {
  const Schedule s = loaded("rope_qk", "compute_with('k', 'q.head'); parallel('k.token')");
  EXPECT_THAT(tree(s), HasSubstr("  for q.token in parallel(S):\n    for q.head in range(Hq):\n"));
  EXPECT_THAT(tree(s), HasSubstr("      for k.pair in"));
  expect_right(s, "rope_qk");
}

TEST(Schedule, AConditionIsNotReadPastTheEndOfASplitLoop) {
  expect_right(
      loaded("cache_write",
             "split('cache.head', 7); unroll('cache.token', 2); parallel('cache.head_inner')"),
      "cache_write");
}

TEST(Schedule, AConditionIsNotReadFromAnEmptyTensor) {
  const Schedule s = loaded("cache_write",
                            "unroll('cache.head', 2); unroll('cache.token', 2); buffer_at('cache', "
                            "'cache.head_inner'); split_into('cache_buffer.token', 1)");
  const Problem empty = problem_of_size("cache_write", f32, 0, 4);
  EXPECT_EQ(fault_in(s.build(), empty) +
                fault_in(s.build(), empty, reference(empty), {{"cache", "cache"}}),
            "");
}

TEST(Schedule, AWindowIsNotFilledForAnEmptyLoop) {
  const Schedule s =
      loaded("cache_write", "buffer_at('cache', 'cache.token'); reuse_at('slots', 'cache.token')");
  EXPECT_EQ(fault_in(s.build(), problem_of_size("cache_write", f32, 0, 4)), "");
  expect_right(s, "cache_write");
}

void blur(Op& op) {
  auto x = op.input("x", "[M + 2, N]"), y = op.output("y", "[M, N]");
  auto [row, col] = op.loops("row", "col");
  auto square = op.stage("square");
  square(row, col) = x(row, col) * x(row, col);
  y(row, col) = square(row, col) + square(row + 1, col) + square(row + 2, col);
}

TEST(Schedule, ReuseKeepsASlidingWindow) {
  std::mt19937 rng(3);
  const Values x = random_values({12, 21}, f32, rng);
  Values y({10, 21}, f32);
  for (int i = 0; i < 3 * y.size(); ++i) y[i / 3] += std::pow(x[(i / 3) + (i % 3 * 21)], 2);
  for (const bool of_input : {false, true}) {
    Schedule s = customize("blur", blur);
    if (of_input) s.compute_inline("square");
    s.reuse_at(of_input ? "x" : "square", "y.row");
    EXPECT_EQ(fault_in(s.build(), {"blur", {{"x", x}}}, {{"y", y}}), "");
    // Its rows are a ring, and only one is computed in each iteration.
    EXPECT_THAT(s.lowered(), testing::ContainsRegex("% 4|bitwise_and"));
    EXPECT_THAT(s.lowered(), Not(testing::ContainsRegex("for \\(stage_[a-z_]*.s0.row")));
    s.parallel("y.row");
    EXPECT_THAT([&] { s.build(); }, refuses("slides along y.row, which must then be serial"));
  }
}

TEST(Schedule, SpecializingAddsAPathForOneSize) {
  Schedule s = customize("rmsnorm");
  s.compose("rmsnorm");
  s.specialize("N", 512);
  EXPECT_THAT(s.lowered(), HasSubstr("if (the_N == 512)"));
  expect_right(s, "rmsnorm");
}

TEST(Schedule, ACopyMayFixSeveralSizesOrBoundOne) {
  Schedule s = customize("rmsnorm");
  s.vectorize("y.col", 8);
  s.specialize("N", 512);
  s.specialize_also("rows", 3);
  s.specialize_up_to("N", 8);
  EXPECT_THAT(s.lowered(), testing::ContainsRegex("the_N == 512. && .the_rows == 3"));
  EXPECT_THAT(s.lowered(), testing::ContainsRegex("the_N <=? [89]"));
  const Callable call = s.build();
  for (const auto& [rows, width] : {std::pair(3, 512), {2, 512}, {3, 7}, {3, 8}, {3, 9}})
    EXPECT_EQ(fault_in(call, problem_of_size("rmsnorm", f32, rows, width)), "") << width;
}

TEST(Schedule, TheInteriorHasACopyOfItsOwn) {
  Schedule s = customize("conv2d", {.variant = {{"path", "depthwise"}, {"layout", "NHWC"}}});
  s.compute_inline("padded");
  const Name vectors = s.vectorize("y.channel", 8);
  s.compute_at("sum", vectors);
  const auto sums = [&] {
    const std::string text = s.lowered();
    const std::regex loop(R"(for \(stage_sum\.s1\.down)");
    return std::distance(std::sregex_iterator(text.begin(), text.end(), loop), {});
  };
  const auto before = sums();
  s.specialize_interior("y.row", "y.col", vectors);
  EXPECT_GT(sums(), before);
  const Callable call = s.build();
  int checked = 0;
  for (const Problem& problem : problems_for("conv2d", f32)) {
    if (problem.whole("groups", 1) != 69 || problem.whole("layout") != 1) continue;
    EXPECT_EQ(fault_in(call, problem), "") << problem.label();
    ++checked;
  }
  EXPECT_GT(checked, 0);
  EXPECT_THAT([&] { s.specialize_interior(vectors, "sum.down"); }, refuses("different stages"));
  EXPECT_THAT([&] { s.specialize_interior("y.channel_inner"); }, refuses("name the loop over"));
}

TEST(Schedule, KnobsHaveDefaultsAndCanBeSet) {
  const auto width = [](const CustomizeOptions& options) {
    Schedule s = customize("gate_add", options);
    s.compose("gate_add");
    s.lowered();
    return tree(s);
  };
  EXPECT_THAT(width({.isa = "baseline"}), HasSubstr("vectorized(8)"));
  EXPECT_THAT(width({.isa = "baseline", .knobs = {{"vectors", 4}}}), HasSubstr("vectorized(16)"));
  EXPECT_THAT([&] { width({.knobs = {{"vectors", 3}}}); }, refuses("expected one of 2, 1, 4"));
  EXPECT_THAT([&] { width({.knobs = {{"vector", 1}}}); }, refuses("did you mean 'vectors'"));
}

#ifdef __x86_64__
// These are what the speed rests on, and a wrong result would not show their loss.
TEST(Schedule, TheDefaultsPrefetchStreamAndKeepTheirTailsInVectors) {
  for (const char* op : {"rmsnorm", "rope", "rmsnorm_bwd"}) {
    SCOPED_TRACE(op);
    Schedule s = customize(op, {.dtype = bf16, .isa = "avx512"});
    s.compose(op);
    const std::string assembly = s.assembly();
    for (const char* wanted : {"prefetcht0", "halyard_stream_64", "vpermt2w"})
      EXPECT_NE(assembly.find(wanted), std::string::npos) << wanted;
    for (const char* unwanted :
         {"prefetchnta", "vpinsrw", "vpextrw", "halide_error", "halide_malloc"}) {
      EXPECT_EQ(assembly.find(unwanted), std::string::npos) << unwanted;
    }
  }
}
#endif

void expect_refusal(const std::string& op, const std::string& directives,
                    const std::string& message) {
  EXPECT_THAT([&] { loaded(op, directives).build(); }, refuses(message));
}

TEST(Schedule, WhatWouldGoWrongInPlaceIsRefused) {
  expect_refusal(
      "rmsnorm", "compute_at('inverse_rms', 'y.col'); compute_at('squares', 'y.col')",
      "in place, squares would read elements of x that y overwrites in another iteration of y.col");
  expect_refusal("layernorm", "compute_inline('pivot')", "in place, y would read elements of x");
  expect_refusal("add_rmsnorm", "compute_inline('added')",
                 "in place, sum could read x after y has overwritten it");
  expect_refusal("add_rmsnorm", "compute_with('sum', 'y.col'); compute_inline('added')",
                 "in place");
}

TEST(Schedule, WhatCannotBeDoneIsRefused) {
  expect_refusal("rmsnorm", "compute_at('squares', 'y.row')",
                 "inverse_rms reads it outside that loop");
  expect_refusal("rmsnorm", "compute_at('inverse_rms', 'squares.k')",
                 "squares does not use inverse_rms");
  expect_refusal("rmsnorm", "compute_at('y', 'squares.k')", "y stores an output");
  expect_refusal("rmsnorm", "compute_inline('squares')", "squares is a reduction");
  expect_refusal("rmsnorm", "compute_with('squares', 'y.row')", "one has to finish first");
  expect_refusal("rmsnorm", "parallel('y.row'); parallel('y.col')",
                 "y.col is parallel inside y.row");
  expect_refusal("rmsnorm", "vectorize('y.col')", "runs N times, which is not a constant");
  expect_refusal("rmsnorm", "vectorize('y.col', 6)", "power of two");
  expect_refusal("rmsnorm", "vectorize('y.col', 4); reorder('y.col_inner', 'y.row')",
                 "must stay innermost");
  expect_refusal("rmsnorm", "vectorize('y.row', 4); compute_at('inverse_rms', 'y.row_inner')",
                 "which is vectorized");
  expect_refusal("rmsnorm", "unroll('y.col', 64); unroll('y.row', 64)", "the limits are");
  expect_refusal("rmsnorm", "fuse('y.col', 'y.row')", "reorder them first");
  expect_refusal("rmsnorm", "fuse('squares.row', 'squares.k')", "only one of");
  expect_refusal("rmsnorm", "reorder('y.row', 'squares.k')", "different stages");
  expect_refusal("rmsnorm", "rfactor('y.row')", "not a reduction");
  expect_refusal("rmsnorm", "buffer_at('wieght', 'y.row')", "did you mean 'weight'");
  expect_refusal("rmsnorm", "prefetch('weight', 'squares.k')", "squares does not read weight");
  expect_refusal("rmsnorm", "specialize_also('N', 8)", "and there is none");
  expect_refusal("rmsnorm", "specialize('N', 0)", "expected at least 1");
  expect_refusal("rmsnorm", "specialize('N', 8); specialize('N', 8)",
                 "a specialization for N = 8 already");
  expect_refusal("rmsnorm", "split('y.col', 65536); split('y.col_outer', 65536)",
                 "the factors of y multiply to");
  expect_refusal("rmsnorm", "specialize('M', 4)", "no dimension 'M'");
  expect_refusal("rope_qk", "compute_with('k', 'q.head'); compute_at('sine', 'q.head')",
                 "differ in extent");
  expect_refusal("rope_qk", "compute_with('k', 'q.token'); split('k.token', 2)",
                 "arrange it before compute_with");
  expect_refusal(
      "rope_qk",
      "fuse('q.batch', 'q.token'); fuse('k.batch', 'k.token'); compute_with('k', 'q.batch_token');"
      "compute_at('sine', 'q.batch_token')",
      "use a loop of k's own");
}

// Its few registers and its packed scales take branches of their own in the recipes.
TEST(Schedule, EveryBuiltInOneIsValidForWebAssembly) {
  const internal::Target target = internal::target_on(internal::parse_destination("wasm", ""));
  int count = 0;
  for (const std::string& name : internal::operator_names()) {
    if (internal::is_users(name)) continue;
    const internal::CatalogEntry entry = internal::find_operator(name);
    internal::Variant wanted;
    if (name.ends_with("_quantized")) wanted.settings["format"] = "q4_k";
    for (const internal::Variant& variant : variants_of(entry.interface(), wanted)) {
      EXPECT_NO_THROW(check_schedule(*entry.scheduled(variant, target))) << name;
      ++count;
    }
  }
  EXPECT_GT(count, 100);
}

}  // namespace
}  // namespace halyard::test::schedule_test
