// Operators of a user's own: what the DSL can say, and what it refuses.
#include <gtest/gtest.h>

#include <cmath>

#include "dsl/halyard.h"
#include "ops/norm.h"
#include "schedules/recipes.h"
#include "tests/support/callable.h"

namespace halyard::test::definition_test {
namespace {

Values random(const Shape& shape) {
  static std::mt19937 rng(7);
  return random_values(shape, f32, rng);
}

Values rmsnorm_of(const Values& x, const Values& weight) {
  return reference({"rmsnorm", {{"x", x}, {"weight", weight}}}).at("y");
}

void softmax(Op& op) {
  auto x = op.input("x", "[..., N]"), y = op.output("y", "[..., N]", {.in_place = x});
  auto [row, col] = op.loops("row", "col");
  auto k = op.reduce("k", "N");
  auto peak = op.stage("peak"), total = op.stage("total");
  peak(row).maximize(x(row, k));
  total(row) += exp(x(row, k) - peak(row));
  y(row, col) = exp(x(row, col) - peak(row)) / total(row);
}

TEST(Definition, ASizeThatDividesByZeroIsRefused) {
  const auto thin = [](Op& op) {
    op.param("groups", 1);
    auto x = op.input("x", "[C]"), y = op.output("y", "[C / groups]");
    auto i = op.loop("i");
    y(i) = x(min(i, op.dim("C") - 1));
  };
  const Callable kernel = customize("thin", thin).build();
  EXPECT_THAT(
      [&] {
        fault_in(kernel, {"thin", {{"x", random({4})}}, {{"groups", 0}}},
                 {{"y", Values({0}, f32)}});
      },
      refuses("divides by 0"));
}

TEST(Definition, ARecipeSchedulesAUsersReductions) {
  const Values x = random({2, 3, 77});
  Values y = x;
  for (int64_t row = 0; row < x.size(); row += 77) {
    double total = 0;
    for (int k = 0; k < 77; ++k) total += std::exp(x[row + k]);
    for (int k = 0; k < 77; ++k) y[row + k] = std::exp(x[row + k]) / total;
  }
  Schedule s = customize("softmax", softmax);
  EXPECT_EQ(fault_in(s.build(), {"softmax", {{"x", x}}}, {{"y", y}}), "");
  schedule_rows(s, "y", "x");
  EXPECT_EQ(fault_in(s.build(), {"softmax", {{"x", x}}}, {{"y", y}}, {{"y", "x"}}), "");
}

TEST(Definition, AReductionMayEndAtALengthFromATensor) {
  const auto least = [](Op& op) {
    auto x = op.input("x", "[B, N]"), length = op.indices("length", "[B]", {.below = "N + 1"});
    auto y = op.output("y", "[B]");
    auto b = op.loop("b"), k = op.reduce("k", "N");
    auto low = op.stage("low");
    low(b).where(k < length(b)).minimize(x(b, k));
    y(b) = low(b);
  };
  const Values x({4, 3}, f32, {3, 2, 1, 3, 2, NAN, 3, NAN, 1, 3, 2, 1});
  const Problem problem{"least", {{"x", x}, {"length", {{4}, DType::i32, {0, 2, 3, 3}}}}};
  Schedule s = customize("least", least);
  s.vectorize("low.k", 4);
  EXPECT_EQ(fault_in(s.build(), problem, {{"y", {{4}, f32, {INFINITY, 2, NAN, 1}}}}), "");
}

TEST(Definition, AFunctionMayBeUsedTwiceInScopes) {
  Schedule s = customize("qk_norm");
  for (const char* scope : {"q_norm", "k_norm"}) {
    s.compose(
        [](Schedule& callee) {
          callee.vectorize(callee.get_loops()["squares"]["k"], callee.knob("width", {8, 4}));
        },
        scope);
  }
  EXPECT_THAT(s.text(), testing::HasSubstr("vectorize(\"k_norm.squares.k\", k_norm_width)"));
  const Tensors in = {{"q", random({3, 4, 40})},
                      {"k", random({3, 2, 40})},
                      {"q_weight", random({40})},
                      {"k_weight", random({40})}};
  const Tensors out = {{"q", rmsnorm_of(in.at("q"), in.at("q_weight"))},
                       {"k", rmsnorm_of(in.at("k"), in.at("k_weight"))}};
  EXPECT_EQ(fault_in(s.build(), {"qk_norm", in}, out), "");
}

TEST(Definition, AnotherOperatorsScheduleComposes) {
  const auto doubled = [](Op& op) {
    auto x = op.input("x", "[..., N]"), y = op.output("y", "[..., N]");
    auto [row, col] = op.loops("row", "col");
    y(row, col) =
        2 * x(row, col) * inverse_rms(op.scope("norm"), x, {row}, op.dim("N"), 1e-6f)(row);
  };
  Schedule callee = customize("rmsnorm"), s = customize("doubled", doubled);
  callee.compose("rmsnorm");
  s.compose(callee, "norm");
  EXPECT_THAT(s.text(), testing::HasSubstr("compute_at(\"norm.squares\", \"y.row\")"));
  const Values x = random({3, 70});
  EXPECT_EQ(fault_in(s.build(), {"doubled", {{"x", x}}},
                     {{"y", rmsnorm_of(x, {{70}, f32, std::vector(70, 2.0)})}}),
            "");
}

TEST(Definition, AStageMayBePlainHalide) {
  // The two differ only inside the callback, so the cache must look there.
  for (const float gain : {1.0f, 3.0f}) {
    const auto cumulative = [&](Op& op) {
      auto x = op.input("x", "[M, N]"), y = op.output("y", "[M, N]", {.in_place = x});
      auto sums = op.halide("sums", "[M, N]", {x},
                            [=, n = op.dim("N")](const std::vector<Halide::Func>& in) {
                              const Halide::Var col, row;
                              const Halide::RDom r(1, n - 1);
                              Halide::Func f;
                              f(col, row) = in[0](col, row) * gain;
                              f(r, row) += f(r - 1, row);
                              f.update().parallel(row);
                              return f;
                            });
      auto [row, col] = op.loops("row", "col");
      y(row, col) = sums(row, col);
    };
    const Values x = random({3, 9});
    Values y = x;
    for (int i = 0; i < y.size(); ++i) {
      y.set(i, (gain * x[i]) + (i % 9 > 0 ? y[i - 1] : 0),
            std::abs(gain * x[i]) + (i % 9 > 0 ? y.magnitude[i - 1] : 0));
    }
    EXPECT_EQ(fault_in(customize("cumulative", cumulative).build(), {"cumulative", {{"x", x}}},
                       {{"y", y}}, {{"y", "x"}}),
              "");
  }
}

TEST(Definition, ConstantsThatPrintAlikeAreDifferentKernels) {
  for (const float constant : {1e-8f, 2e-8f}) {
    const auto scaled = [&](Op& op) {
      auto x = op.input("x", "[]");
      op.output("y", "[]")() = x() * constant;
    };
    EXPECT_EQ(fault_in(customize("scaled", scaled).build(), {"scaled", {{"x", {{}, f32, {1}}}}},
                       {{"y", {{}, f32, {constant}}}}),
              "");
  }
}

TEST(Definition, AnAccessThatOnlySomeSizesAllowIsCheckedAtTheCall) {
  const auto lookup = [](Op& op) {
    auto x = op.input("x", "[N]"), table = op.input("table", "[M]");
    auto i = op.loop("i");
    op.output("y", "[N]")(i) = x(i) + table(2 * i);
  };
  const Callable f = customize("lookup", lookup).build();
  const Values x({2}, f32, {1, 2});
  EXPECT_EQ(fault_in(f, {"lookup", {{"x", x}, {"table", {{3}, f32, {10, 20, 30}}}}},
                     {{"y", {{2}, f32, {11, 32}}}}),
            "");
  const auto too_short = [&] { fault_in(f, {"lookup", {{"x", x}, {"table", x}}}, {{"y", x}}); };
  EXPECT_THAT(too_short, refuses("index 0 of table would go outside it"));
}

TEST(Definition, AParameterCannotOverflowAnIndex) {
  const auto column = [](Op& op) {
    auto n = op.param("n", 0);
    auto x = op.input("x", "[M, N]");
    auto i = op.loop("i");
    op.output("y", "[M]")(i) = x(i, n * 4);
  };
  const Callable f = customize("column", column).build();
  const auto call = [&](double n) {
    return fault_in(f, {"column", {{"x", {{1, 5}, f32, {1, 2, 3, 4, 5}}}}, {{"n", n}}},
                    {{"y", {{1}, f32, {5}}}});
  };
  EXPECT_EQ(call(1), "");
  for (const double n : {2.0, -1.0, 0x1p29 + 5, 0x1p30 + 1})
    EXPECT_THAT([&] { call(n); }, refuses("would go outside"));
}

TEST(Definition, AConditionMayNotLookAtWhatAnotherStoreHasOverwritten) {
  const auto sides = [](Op& op) {
    auto x = op.input("x", "[N]"), y = op.output("y", "[N]", {.in_place = x});
    auto i = op.loop("i");
    op.stage("negative", y)(i).where(x(i) < 0) = -x(i);
    op.stage("positive", y)(i).where(x(i) >= 0) = 2 * x(i);
  };
  EXPECT_THAT([&] { customize("sides", sides).build(); },
              refuses("in place, positive could read x after negative"));
}

TEST(Definition, ACallableServesOnlyTheVariantThatWasBuilt) {
  const Callable rope = customize("rope", {.dtype = f16}).build();
  Problem problem = problems_for("rope", f16)[0];
  problem.params["interleaved"] = 1;
  EXPECT_THAT([&] { fault_in(rope, problem); },
              refuses("is called with (f16, Table=f16, interleaved=true)"));
  problem.params = {{"invers", 1}};
  EXPECT_THAT([&] { fault_in(rope, problem); }, refuses("did you mean 'inverse'"));
  EXPECT_THAT([] { customize("rmsnorm", {.dtype = f64}); }, refuses("rmsnorm does not take f64"));
  EXPECT_THAT([] { customize("rope", {.variant = {{"Table", "f16"}}}); },
              refuses("Table cannot be f16 when T is f32"));
  EXPECT_THAT([] { customize("rope", {.target = "tpu"}); }, refuses("no target 'tpu'"));
}

struct Parts {
  Op& op;
  Tensor x = op.input("x", "[M, N]"), y = op.output("y", "[M, N]");
  Loop i = op.loop("i"), j = op.loop("j"), k = op.reduce("k", "N");
};

void expect_refusal(const std::string& message, const std::function<void(Parts&)>& body) {
  const auto define = [&](Op& op) {
    Parts parts{op};
    body(parts);
  };
  EXPECT_THAT([&] { customize("mine", define); }, refuses(message));
}

TEST(Definition, WrongSignaturesAreRefused) {
  expect_refusal("mine: z [M, Q]: no dimension 'Q'", [](Parts& p) { p.op.output("z", "[M, Q]"); });
  expect_refusal("expected ',' or ']'", [](Parts& p) { p.op.input("z", "[M N]"); });
  expect_refusal("more than one new dimension", [](Parts& p) { p.op.input("z", "[A * B]"); });
  expect_refusal("'x' is declared twice", [](Parts& p) { p.op.input("x", "[M]"); });
  expect_refusal("'N' already names", [](Parts& p) { p.op.param("N", 1); });
  expect_refusal("'default' is reserved", [](Parts& p) { p.op.param("default", 1); });
  expect_refusal("must be a letter followed by", [](Parts& p) { p.op.input("a); evil(", "[M]"); });
  expect_refusal("their shapes differ",
                 [](Parts& p) { p.op.output("z", "[N, M]", {.in_place = p.x}); });
  expect_refusal("cannot be checked before a call",
                 [](Parts& p) { p.op.require(p.x(0, 0) > 0, "positive"); });
  expect_refusal("too many tensors: the limit is 16", [](Parts& p) {
    for (int n = 0; n < 20; ++n) p.op.input("t" + std::to_string(n), "[M]");
  });
}

TEST(Definition, WrongAlgorithmsAreRefused) {
  expect_refusal("nothing is stored", [](Parts&) {});
  expect_refusal("x takes 2 indices, and was given 1", [](Parts& p) { p.y(p.i, p.j) = p.x(p.i); });
  expect_refusal("k is a reduction loop: use +=", [](Parts& p) { p.y(p.i, p.j) = p.x(p.i, p.k); });
  expect_refusal("j is on the right but not on the left",
                 [](Parts& p) { p.y(p.i, 0) = p.x(p.i, p.j); });
  expect_refusal("an input cannot be assigned to", [](Parts& p) { p.x(p.i, p.j) = 0; });
  expect_refusal("an output is stored once", [](Parts& p) { p.y(p.i, p.j) += p.x(p.i, p.k); });
  expect_refusal("the output y cannot be read",
                 [](Parts& p) { p.y(p.i, p.j) = p.y(p.i, p.j) + 1; });
  expect_refusal("later is read before it is defined",
                 [](Parts& p) { p.y(p.i, p.j) = p.op.stage("later")(p.i); });
  expect_refusal("index 1 of x goes outside it",
                 [](Parts& p) { p.y(p.i, p.j) = p.x(p.i, p.j + 1); });
  expect_refusal("index 1 of x could be anything",
                 [](Parts& p) { p.y(p.i, p.j) = p.x(p.i, Halide::cast<int>(p.x(p.i, p.j))); });
  expect_refusal("j indexes no axis by itself", [](Parts& p) { p.y(p.i, p.j / 2) = 0; });
  expect_refusal("op.scope", [](Parts& p) {
    for (int twice = 0; twice < 2; ++twice) inverse_rms(p.op, p.x, {p.i}, p.op.dim("N"), 0);
  });
  expect_refusal("an expression is malformed",
                 [](Parts& p) { p.y(p.i, p.j) = select(p.x(p.i, p.j), 1, 2); });
}

}  // namespace
}  // namespace halyard::test::definition_test
