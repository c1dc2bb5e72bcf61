// The automatic schedule, the row recipes on a user's operators, and what show says of a schedule.
#include "schedules/automatic.h"

#include <numeric>

#include "dsl/halyard.h"
#include "dsl/internal/driver/catalog.h"
#include "schedules/gpu_recipes.h"
#include "schedules/recipes.h"
#include "tests/support/callable.h"
#include "tests/support/families.h"

namespace halyard::test::automatic_test {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

class Automatic : public OnEachTarget {
 protected:
  Source source{"op", f32};
};
ON_EACH_TARGET(Automatic);

// One operator of each kind; with --all, every one.
TEST_P(Automatic, BuiltInOperatorsAreRightWithoutTheirSchedules) {
  const bool all = getenv("HALYARD_TEST_ALL") != nullptr;
  for (const std::string& op :
       all ? kGpuOperators : Names{"add_rmsnorm", "rope", "rmsnorm_bwd", "maxpool2d", "matmul"}) {
    Schedule s = customize(op, {.target = info(GetParam()).name, .variant = settings_for(op)});
    schedule_automatically(s);
    const Problem problem = problems_for(op, f32)[0];
    EXPECT_EQ(fault_in(s.build(), problem, reference(problem), {}, GetParam()), "") << s;
  }
}

TEST_P(Automatic, EveryKernelOfEveryOperatorGetsOneThatLoadsAsText) {
  if (!on_cpu() && getenv("HALYARD_TEST_ALL") == nullptr) GTEST_SKIP() << "is left to --all";
  for (const std::string& op : kGpuOperators) {
    internal::CatalogEntry entry = internal::find_operator(op);
    entry.cpu_schedule = entry.gpu_schedule = nullptr;
    const internal::Target target = internal::host_target(GetParam());
    for (const internal::Variant& variant :
         internal::variants_of(entry.interface(), {bf16, settings_for(op)})) {
      const Schedule s(entry.scheduled(variant, target));
      Schedule again(entry.unscheduled(variant, target));
      again.load(s.text());
      EXPECT_EQ(again.text(), s.text());
    }
  }
}

// The tuner drops a setting that is refused, but a kernel that it keeps must be right on any data.
TEST(Choices, RandomSettingsOfTheAutomaticScheduleAreRight) {
  std::mt19937 random(0);
  const int turns = getenv("HALYARD_TEST_ALL") != nullptr ? 30 : 3;
  int built = 0;
  for (const std::string op : {"layernorm", "rope", "rmsnorm_bwd", "reduce_sum"}) {
    internal::CatalogEntry entry = internal::find_operator(op);
    entry.cpu_schedule = nullptr;
    const internal::Target target = internal::host_target(Backend::cpu);
    const auto usual = entry.scheduled({f32, {}}, target);
    for (int turn = 0; turn < turns; ++turn) {
      for (const auto& knob : usual->knobs())
        entry.cpu_knobs[knob.name] = knob.values[random() % 2 * random() % knob.values.size()];
      std::optional<Callable> call;
      try {
        call = Schedule(entry.scheduled({f32, {}}, target)).build();
      } catch (const Error&) {
        continue;
      }
      ++built;
      EXPECT_EQ(fault_in(*call, problems_for(op, f32)[0]), "") << op << ", turn " << turn;
    }
  }
  EXPECT_GE(built, 2 * turns);
}

void group_norm(Op& op) {
  auto x = op.input("x", "[B, G, C, P]");
  auto y = op.output("y", "[B, G, C, P]");
  auto [batch, group, channel, pixel] = op.loops("batch", "group", "channel", "pixel");
  auto c = op.reduce("c", "C"), p = op.reduce("p", "P");
  auto squares = op.stage("squares");
  squares(batch, group) += x(batch, group, c, p) * x(batch, group, c, p);
  y(batch, group, channel, pixel) = x(batch, group, channel, pixel) * rsqrt(squares(batch, group));
}

void loss(Op& op) {
  auto x = op.input("x", "[R, N]");
  auto y = op.output("y", "[R]");
  auto row = op.loop("row"), k = op.reduce("k", "N");
  auto total = op.stage("total");
  total(row) += exp(x(row, k));
  y(row) = log(total(row));
}

TEST_P(Automatic, ItAndTheRowRecipesNeitherRecomputeNorRunSerially) {
  const Values x = source.random({2, 3, 5, 77});
  Values rows = x, normal(x.shape, f32), losses({6}, f32);
  rows.shape = {6, 385};
  for (int64_t row = 0; row < 6; ++row) {
    double squares = 0, total = 0;
    for (int64_t i = row * 385; i < (row + 1) * 385; ++i)
      squares += x[i] * x[i], total += std::exp(x[i]);
    for (int64_t i = row * 385; i < (row + 1) * 385; ++i) normal[i] = x[i] / std::sqrt(squares);
    losses[row] = std::log(total);
  }
  for (const auto& [algorithm, in, out] :
       {std::tuple(&group_norm, x, normal), std::tuple(&loss, rows, losses)}) {
    Schedule by_recipe = scheduled(algorithm, "");
    on_cpu() ? schedule_rows(by_recipe, "y", "x") : schedule_rows_gpu(by_recipe, "y");
    for (const Schedule& s : {scheduled(algorithm), by_recipe}) {
      EXPECT_THAT(s.notes(), IsEmpty()) << s;
      EXPECT_EQ(fault_of(s, {{"x", in}}, {{"y", out}}), "") << s;
    }
  }
}

Schedule with_directives(void (*algorithm)(Op&), const std::string& directives) {
  Schedule s = customize("op", algorithm);
  s.load("schedule('op', version=2)\n" + directives);
  return s;
}

TEST(Notes, PointOutRecomputationGathersAndSerialLoops) {
  EXPECT_THAT(with_directives(group_norm, "compute_at('squares', 'y.channel')").notes(),
              Contains(HasSubstr("squares is recomputed: it is inside y.channel")));
  EXPECT_THAT(with_directives(group_norm,
                              "reorder('y.pixel', 'y.channel') vectorize('y.channel', 8) "
                              "reorder('y.channel_outer', 'y.pixel', 'y.group')")
                  .notes(),
              Contains(HasSubstr("gathers its lanes from x")));
  const std::vector<std::string> bare = with_directives(loss, "").notes();
  EXPECT_THAT(bare, Contains(HasSubstr("total runs R x N times in one thread")));
  EXPECT_THAT(bare, Contains(HasSubstr("total.k takes one element at a time")));
}

TEST(Notes, TheTreeHasTheExtentsThatAreComputed) {
  const Schedule s =
      with_directives(group_norm, "split('y.group', 4) compute_at('squares', 'y.group_outer')");
  const std::string tree = testing::PrintToString(s.get_loops());
  EXPECT_THAT(tree, HasSubstr("for squares.batch in range(1)"));
  EXPECT_THAT(tree, HasSubstr("for squares.group in range(4)"));
}

TEST(Notes, AVectorOfFusedLoopsNeedsNoGather) {
  const Schedule s =
      with_directives(group_norm, "fuse('y.channel', 'y.pixel') vectorize('y.channel_pixel', 8)");
  EXPECT_THAT(s.assembly(), Not(HasSubstr("gather")));
  Source source("op", f32);
  for (const int64_t pixels : {3, 8, 21}) {
    const Values x = source.random({1, 1, 5, pixels});
    Values y = x;
    double squares = 0;
    for (const double value : x.data) squares += value * value;
    for (double& value : y.data) value /= std::sqrt(squares);
    EXPECT_EQ(fault_in(s.build(), {"op", {{"x", x}}}, {{"y", y}}), "");
  }
}

// The operators of examples/attention_variants.cpp.
class AttentionVariants : public OnEachTarget {
 protected:
  // `bias` gives what is added to the score of a head, a query and a key.
  void check(const std::string& op, int64_t queries, Tensors inputs,
             const std::function<double(int64_t, int64_t, int64_t)>& bias) {
    const Values q = source.random({1, queries, kHeads, kDepth}),
                 k = source.random({1, kKeys, 2, kDepth}), v = source.random(k.shape);
    Values y(q.shape, f32);
    for (int64_t row = 0; row < queries * kHeads; ++row) {
      const int64_t query = row / kHeads, head = row % kHeads;
      std::vector<double> weights;
      const auto start = [&](int64_t key) { return ((key * 2) + (head / 2)) * kDepth; };
      for (int64_t key = 0; key <= query + kKeys - queries; ++key) {
        double dot = 0;
        for (int64_t d = 0; d < kDepth; ++d) dot += q[(row * kDepth) + d] * k[start(key) + d];
        weights.push_back(std::exp((dot / std::sqrt(kDepth)) + bias(head, query, key)));
      }
      const double mass = std::reduce(weights.begin(), weights.end());
      for (int64_t d = 0; d < kDepth; ++d) {
        double sum = 0, terms = 0;
        for (int64_t key = 0; key < std::ssize(weights); ++key) {
          const double term = weights[key] / mass * v[start(key) + d];
          sum += term, terms += std::abs(term);
        }
        y.set((row * kDepth) + d, sum, terms);
      }
    }
    inputs.insert({{"q", q}, {"k", k}, {"v", v}});
    Schedule s = customize(op, {.target = info(GetParam()).name,
                                .variant = {{"path", queries == 1 ? "few_rows" : "many_rows"}}});
    schedule_automatically(s);
    EXPECT_THAT(s.text(), HasSubstr("block_reduction"));
    EXPECT_EQ(fault_in(s.build(), {op, inputs}, {{"y", y}}, {}, GetParam()), "");
  }

  static constexpr int64_t kHeads = 4, kKeys = 150, kDepth = 24;
  Source source{"op", f32};
};
ON_EACH_TARGET(AttentionVariants);

TEST_P(AttentionVariants, Alibi) {
  const Values slopes({kHeads}, f32, {0.5, 0.125, 0x1p-5, 0x1p-7});
  for (const int64_t queries : {1, 70}) {
    // PoCL takes long to compile each.
    if (queries == 1 && GetParam() == Backend::opencl && getenv("HALYARD_TEST_ALL") == nullptr)
      continue;
    check("alibi_attention", queries, {{"slopes", slopes}},
          [&](int64_t head, int64_t query, int64_t key) {
            return slopes[head] * static_cast<double>(key - query - kKeys + queries);
          });
  }
}

TEST_P(AttentionVariants, Documents) {
  Values starts({1, kKeys}, i32);
  for (int64_t i = 0; i < kKeys; ++i) starts[i] = i < 5 ? 0 : i < 131 ? 5 : 131;
  check("document_attention", kKeys, {{"starts", starts}},
        [&](int64_t, int64_t query, int64_t key) {
          return static_cast<double>(key) < starts[query] ? -INFINITY : 0;
        });
}

}  // namespace
}  // namespace halyard::test::automatic_test
