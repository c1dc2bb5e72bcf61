// Random directives: each is refused in our own words, or leaves the result right.
// $HALYARD_TEST_SCHEDULES says how many schedules to try for each operator.
#include <gtest/gtest.h>

#include "base/text.h"
#include "dsl/internal/driver/catalog.h"
#include "dsl/internal/driver/compiler.h"
#include "dsl/internal/schedule/log.h"
#include "tests/support/callable.h"

namespace halyard::test::random_schedule_test {
namespace {

using internal::Log;

class Dice {
 public:
  explicit Dice(int seed) : rng_(seed) {}

  size_t below(size_t n) { return rng_() % n; }
  template <class T>
  T one_of(const std::vector<T>& items) {
    return items[below(items.size())];
  }

  internal::Directive directive(const Log& log) {
    const auto& stages = log.nest().stages;
    const internal::Stage &stage = stages[below(stages.size())],
                          &other = stages[below(stages.size())];
    const size_t depth = below(stage.levels.size());
    const auto level = [&](size_t d) {
      return stage.name + "." + stage.levels[d % stage.levels.size()].name;
    };
    const std::string loop = level(depth), next = level(depth + 1), any = level(below(16));
    const std::string tensor = below(3) == 0 ? other.name : one_of(log.definition().operands).name;
    const Size size = one_of<int>({1, 2, 3, 4, 7, 8, 16});
    if (log.target().is_gpu() && below(3) == 0) {
      const Size threads = one_of<int>({2, 4, 8, 64});
      return one_of<internal::Directive>({{"gpu_blocks", {level(0)}, {}},
                                          {"gpu_blocks", {loop}, {}},
                                          {"gpu_threads", {loop}, {size}},
                                          {"gpu_threads", {loop}, {threads}},
                                          {"gpu_threads", {loop}, {}},
                                          {"gpu_lanes", {loop}, {size}},
                                          {"gpu_tile", {level(0)}, {size}},
                                          {"gpu_tile", {loop, next}, {size, 2}},
                                          {"gpu_spread", {loop}, {threads, one_of<int>({1, 2, 3})}},
                                          {"gpu_pack", {level(0)}, {threads}},
                                          {"store_in", {other.name, "shared"}, {}}});
    }
    return one_of<internal::Directive>(
        {{"split", {loop}, {size}},
         {"split_into", {loop}, {size}},
         {"tile", {loop, any}, {size, 2}},
         {"fuse", {loop, next}, {}},
         {"reorder", {loop, any}, {}},
         {"unroll", {loop}, {2}},
         {"unroll", {loop}, {}},
         {"pipeline", {loop}, {}},
         {"vectorize", {loop}, {size}},
         {"vectorize", {loop}, {}},
         {"parallel", {loop}, {}},
         {"compute_at", {other.name, loop}, {}},
         {"compute_at", {other.name, any}, {}},
         {"compute_at", {other.name, next}, {}},
         {"compute_with", {other.name, loop}, {}},
         {"compute_with", {other.name, any}, {}},
         {"compute_inline", {stage.name}, {}},
         {"buffer_at", {tensor, loop}, {}},
         {"buffer_at", {stage.name, loop}, {}},
         {"reuse_at", {tensor, loop}, {}},
         {"rfactor", {loop}, {}},
         {"rfactor", {any}, {}},
         {"prefetch", {tensor, loop}, {size}},
         {"stream", {stage.name}, {}},
         {"specialize_interior", {loop}, {}},
         {"block", {stage.name}, {}},
         {"block", {other.name}, {}},
         {"buffer", {tensor}, {}},
         {"keep_narrow", {stage.name}, {}},
         {"prepack", {stage.name}, {}},
         {"specialize", {one_of<std::string>({"N", "D", "rows"})}, {one_of<int>({1, 211, 150})}},
         {"specialize_also", {one_of<std::string>({"N", "D", "rows"})}, {one_of<int>({1, 211, 5})}},
         {"specialize_up_to", {one_of<std::string>({"N", "D", "rows"})}, {size}}});
  }

 private:
  std::mt19937 rng_;
};

// From nothing or from the built-in schedule, with as many directives as leave it valid.
std::shared_ptr<Log> random_schedule(const internal::CatalogEntry& entry, Backend backend, int seed,
                                     int& refused) {
  Dice dice(seed);
  const internal::Target target = internal::host_target(backend);
  auto log = seed % 3 == 2 ? entry.scheduled({}, target) : entry.unscheduled({}, target);
  for (size_t wanted = 3 + dice.below(target.is_gpu() ? 14 : 8), tries = 0;
       wanted > 0 && tries < 200; ++tries) {
    Log changed = *log;
    try {
      changed.apply(dice.directive(changed), "");
      internal::check_schedule(changed);
      *log = changed;
      --wanted;
    } catch (const Error& e) {
      EXPECT_THAT(e.what(), testing::Not(testing::HasSubstr("Error")));
      ++refused;
    }
  }
  return log;
}

class RandomSchedule : public testing::TestWithParam<std::tuple<std::string, Backend>> {};

TEST_P(RandomSchedule, IsRefusedOrRight) {
  const std::string op = std::get<0>(GetParam());
  const Backend backend = std::get<1>(GetParam());
  SKIP_WITHOUT(backend);
  const internal::CatalogEntry entry = internal::find_operator(op);
  const internal::Interface interface = entry.interface();
  InPlace in_place;
  for (int t = 0; t < interface.signature.tensors.count; ++t) {
    const int like = interface.signature.tensors[t].like;
    if (like != runtime::kNone) in_place[interface.tensors[t].name] = interface.tensors[like].name;
  }
  const std::vector<Problem> all = problems_for(op, f32);
  const std::vector<Problem> problems = {all[0], all[1], all[2], problem_of_size(op, f32, 0, 4),
                                         problem_of_size(op, f32,
                                                         backend != Backend::cpu ? 21
                                                         : op == "attention"     ? 100
                                                                                 : 700,
                                                         100)};

  const char* wanted = getenv("HALYARD_TEST_SCHEDULES");
  int refused = 0;
  const int times = getenv("HALYARD_TEST_ALL") != nullptr ? 2 : 1;
  const int count =
      wanted != nullptr ? std::stoi(wanted) : (backend == Backend::opencl ? 2 : 4) * times;
  for (int seed = 0; seed < count; ++seed) {
    const Schedule s(random_schedule(entry, backend, seed, refused));
    SCOPED_TRACE(fmt::format("seed {}\n{}", seed, s.text()));
    // A crash would lose the trace.
    if (wanted != nullptr) std::cout << "seed " << seed << "\n" << s << std::flush;
    EXPECT_NO_THROW({
      const Callable f = s.build();
      for (const Problem& problem : problems) {
        // The schedule is for one layout.
        if (problem.whole("layout") != 0) continue;
        const Tensors expected = reference(problem);
        EXPECT_EQ(fault_in(f, problem, expected, {}, backend) +
                      fault_in(f, problem, expected, in_place, backend),
                  "");
      }
    });
  }
  EXPECT_GT(refused, 0);
}

std::string name_of(const testing::TestParamInfo<RandomSchedule::ParamType>& test) {
  return std::get<0>(test.param) + "_" + info(std::get<1>(test.param)).name;
}

// One of each kind of loop nest.
INSTANTIATE_TEST_SUITE_P(Cpu, RandomSchedule,
                         testing::Combine(testing::ValuesIn(kFusedOperators +
                                                            Names{"rope_table", "softmax", "argmax",
                                                                  "concat", "maxpool2d", "conv2d",
                                                                  "linear", "matmul", "attention"}),
                                          testing::Values(Backend::cpu)),
                         name_of);
INSTANTIATE_TEST_SUITE_P(Gpu, RandomSchedule,
                         testing::Combine(testing::ValuesIn(kFusedOperators + Names{"linear"}),
                                          testing::ValuesIn(kGpus)),
                         name_of);

}  // namespace
}  // namespace halyard::test::random_schedule_test
