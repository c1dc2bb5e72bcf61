// Reducers and scans, under the directives that block and split them.
#include <numeric>
#include <span>

#include "dsl/halyard.h"
#include "tests/support/callable.h"
#include "tests/support/families.h"

namespace halyard::test::reducer_test {
namespace {

constexpr int64_t kRows = 5, kWidth = 1001;
using Directives = std::vector<std::optional<std::string>>;

Values rows_of(double mean = 0) { return Source("op", f32).random({kRows, kWidth}, mean); }

class Reducers : public OnEachTarget {
 protected:
  // Each way to arrange state.k, which y reads.
  static Directives arrangements() {
    if (!on_cpu()) return {std::nullopt, "split_reduction('state.k', 100, 4)"};
    return {std::nullopt, "", "block_reduction('state.k', 64)",
            "split_reduction('state.k', 100, 4)", "split('state.k', 300) rfactor('state.k_outer')"};
  }
};
ON_EACH_TARGET(Reducers);

void moments(Op& op) {
  auto x = op.input("x", "[R, N]");
  auto first = op.indices("first", "[R]", {.below = "N + 1"}),
       end = op.indices("end", "[R]", {.below = "N + 1"});
  auto y = op.output("y", "[R, 3]");
  auto [row, which] = op.loops("row", "which");
  auto k = op.reduce("k", "N");
  auto state = op.stage("state");
  state(row).between(k, first(row), end(row)).reduce(reducers::welford(), {x(row, k)});
  y(row, which) = select(which == 0, cast<float>(state(row)[0]), which == 1, state(row)[1],
                         state(row).result());
}

// With a mean of 100, the difference of two sums would lose four more digits than this allows.
TEST_P(Reducers, WelfordTakesTheTermsBetweenBoundsFromData) {
  const Values x = rows_of(100), first({kRows}, i32, {0, 7, 500, 1000, 130}),
               end({kRows}, i64, {1001, 70, 500, 1001, 900});
  Values y({kRows, 3}, f32);
  for (int64_t row = 0; row < kRows; ++row) {
    const auto begin = x.data.begin() + (row * kWidth);
    const std::vector terms(begin + std::lround(first[row]), begin + std::lround(end[row]));
    const double count = end[row] - first[row];
    const double mean = std::reduce(terms.begin(), terms.end()) / std::max(count, 1.0);
    double squares = 0;
    for (const double term : terms) squares += (term - mean) * (term - mean);
    y.set(row * 3, count, 0);
    y.set((row * 3) + 1, mean, mean);
    y.set((row * 3) + 2, squares / count, mean);
  }
  for (const auto& directives : arrangements()) {
    EXPECT_EQ(fault_of(scheduled(moments, directives), {{"x", x}, {"first", first}, {"end", end}},
                       {{"y", y}}),
              "")
        << directives.value_or("automatic");
  }
}

// The terms come before the stage that says where they start.
void largest_square_from(Op& op) {
  auto x = op.input("x", "[R, N]"), y = op.output("y", "[R]");
  auto row = op.loop("row"), col = op.loop("col", op.dim("N"));
  auto k = op.reduce("k", "N");
  auto squares = op.stage("squares"), first = op.stage("first"), state = op.stage("state");
  squares(row, col) = x(row, col) * x(row, col);
  first(row) = select(x(row, 0) > 0, 100, 900);
  state(row).between(k, first(row), op.dim("N")).reduce(reducers::top_k(1), {squares(row, k), k});
  y(row) = state(row)[0];
}

TEST(Reducer, BlocksTermsThatAreDefinedBeforeTheirBounds) {
  const Values x = rows_of();
  Values y({kRows}, f32);
  for (int64_t row = 0; row < kRows; ++row) {
    double most = 0;
    for (int64_t k = x[row * kWidth] > 0 ? 100 : 900; k < kWidth; ++k)
      most = std::max(most, x[(row * kWidth) + k] * x[(row * kWidth) + k]);
    y.set(row, most, most);
  }
  Schedule s = customize("largest_square_from", largest_square_from);
  s.block_reduction("state.k", 64);
  EXPECT_EQ(fault_in(s.build(), {"op", {{"x", x}}}, {{"y", y}}), "");
}

void top_three(Op& op) {
  auto x = op.input("x", "[R, N]");
  auto y = op.output("y", "[R, 3]", {.type = i32});
  auto [row, place] = op.loops("row", "place");
  auto k = op.reduce("k", "N");
  auto state = op.stage("state");
  state(row).reduce(reducers::top_k(3), {x(row, k), k});
  y(row, place) = select(place == 0, state(row)[3], place == 1, state(row)[4], state(row)[5]);
}

TEST_P(Reducers, TopKPutsNanFirstAndBreaksTiesByPosition) {
  Values x = rows_of(), y({kRows, 3}, i32);
  x[kWidth + 900] = x[kWidth + 3] = x[kWidth + 64] = x[kWidth + 1000] = 9;
  x[(2 * kWidth) + 555] = NAN, x[(2 * kWidth) + 2] = INFINITY;
  std::fill_n(x.data.begin() + (3 * kWidth), kWidth, -INFINITY);
  for (int64_t row = 0; row < kRows; ++row) {
    std::vector<int> order(kWidth);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](int i) {
      const double value = x[(row * kWidth) + i];
      return std::pair(std::isnan(value), std::isnan(value) ? 0 : value);
    });
    std::copy_n(order.begin(), 3, y.data.begin() + (row * 3));
  }
  for (const auto& directives : arrangements())
    EXPECT_EQ(fault_of(scheduled(top_three, directives), {{"x", x}}, {{"y", y}}), "")
        << directives.value_or("automatic");
}

// A user's own: the least and the greatest.
void spread(Op& op) {
  auto x = op.input("x", "[R, N]");
  auto y = op.output("y", "[R]");
  auto row = op.loop("row"), k = op.reduce("k", "N");
  const Reducer range{
      .identity = {INFINITY, -INFINITY},
      .merge = [](const Index& a,
                  const Index& b) { return Index{min(a[0], b[0]), max(a[1], b[1])}; },
      .of_term = [](const Index& term) { return Index{term[0], term[0]}; },
      .finish = [](const Index& state) { return state[1] - state[0]; }};
  auto state = op.stage("state");
  state(row).reduce(range, {x(row, k)});
  y(row) = state(row).result();
}

TEST_P(Reducers, AUsersOwnNeedsOnlyAMerge) {
  const Values x = rows_of();
  Values y({kRows}, f32);
  for (int64_t row = 0; row < kRows; ++row) {
    const auto [least, most] = std::ranges::minmax(std::span(x.data).subspan(row * kWidth, kWidth));
    y[row] = most - least;
  }
  EXPECT_EQ(fault_of(scheduled(spread), {{"x", x}}, {{"y", y}}), "");
}

// Which elements top-p sampling keeps, and how many it has kept so far.
void nucleus(Op& op) {
  auto x = op.input("x", "[R, N]");
  auto y = op.output("y", "[R, N]"), kept = op.output("kept", "[R, N]", {.type = boolean});
  auto count = op.output("count", "[R, N]", {.type = i32});
  auto [row, col] = op.loops("row", "col");
  auto total = op.stage("total"), so_far = op.stage("so_far");
  total(row, col).scan(col, reducers::sum(), {x(row, col)});
  so_far(row, col).scan(col, reducers::sum(0), {select(x(row, col) > 0, 1, 0)});
  y(row, col) = total(row, col);
  kept(row, col) = x(row, col) > 0;
  count(row, col) = so_far(row, col);
}

TEST_P(Reducers, AScanKeepsEachState) {
  const Values x = rows_of();
  Tensors expected = {{"y", Values(x.shape, f32)},
                      {"kept", Values(x.shape, boolean)},
                      {"count", Values(x.shape, i32)}};
  double total = 0, terms = 0, count = 0;
  for (int64_t i = 0; i < x.size(); ++i) {
    if (i % kWidth == 0) total = terms = count = 0;
    expected["y"].set(i, total += x[i], terms += std::abs(x[i]));
    expected["count"][i] = count += expected["kept"][i] = x[i] > 0 ? 1 : 0;
  }
  for (const auto& directives : Directives{
           std::nullopt, "block_reduction('total.col', 64) block_reduction('so_far.col', 100)"})
    EXPECT_EQ(fault_of(scheduled(nucleus, directives), {{"x", x}}, expected), "")
        << directives.value_or("automatic");
}

// A recurrent layer, whose steps along the outer axis cannot be regrouped.
void recurrent(Op& op) {
  auto x = op.input("x", "[S, N]");
  auto y = op.output("y", "[S, N]");
  auto [step, col] = op.loops("step", "col");
  auto state = op.stage("state");
  state(step, col).scan(step, {0.0f, 1.0f}, [&](const Index& s) {
    return Index{max(s[1] * 0.5f + x(step, col), -1), s[0]};
  });
  y(step, col) = state(step, col)[0];
}

TEST_P(Reducers, AScanWithAStepGoesInOrder) {
  const Values x = rows_of();
  Values y(x.shape, f32);
  for (int64_t col = 0; col < kWidth; ++col) {
    double a = 0, b = 1;
    for (int64_t i = col; i < x.size(); i += kWidth) {
      b = std::exchange(a, std::max((b / 2) + x[i], -1.0));
      y.set(i, a, 4);
    }
  }
  EXPECT_EQ(fault_of(scheduled(recurrent), {{"x", x}}, {{"y", y}}), "");
  EXPECT_THAT([] { scheduled(recurrent, "block_reduction('state.step', 4)"); },
              refuses("in order"));
}

TEST(Reducer, SaysWhatIsWrongWithADefinition) {
  EXPECT_THAT([] { reducers::top_k(17); }, refuses("k is 17, expected 1 to 16"));
  const auto reducing = [](const Reducer& reducer) {
    return [=] {
      customize("op", [&](Op& op) {
        auto x = op.input("x", "[N]");
        auto y = op.output("y", "[]"), state = op.stage("state");
        state().reduce(reducer, {x(op.reduce("k", "N"))});
        y() = state().result();
      });
    };
  };
  EXPECT_THAT(reducing(reducers::argmax()), refuses("a term is a value and its position"));
  EXPECT_THAT(reducing({{0.0f}, [](const Index& a, const Index& b) { return Index{a[0], b[0]}; }}),
              refuses("merge"));
  EXPECT_THAT(reducing({{0.0f}, {}}), refuses("merge"));
}

}  // namespace
}  // namespace halyard::test::reducer_test
