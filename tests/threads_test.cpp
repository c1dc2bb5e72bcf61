// A library's threads, and its caller's.
#include "tests/support/threads.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cfenv>
#include <thread>

namespace halyard::test::threads_test {
namespace {

// Runs tasks one after another, last first, which hangs if any waits for another.
struct SerialFor {
  int calls = 0, most_tasks = 0, depth = 0;
  bool nested = false;

  static void run(void* user, int32_t count, void (*task)(void*, int32_t), void* closure) {
    auto& self = *static_cast<SerialFor*>(user);
    ++self.calls;
    self.most_tasks = std::max(self.most_tasks, count);
    self.nested |= self.depth++ > 0;
    while (count-- > 0) task(closure, count);
    --self.depth;
  }
};

TEST_F(Threads, ACallersParallelForIsUsedInsteadOfThreads) {
  SerialFor record;
  halyard_context context = on(3);
  context.parallel_for = SerialFor::run;
  context.parallel_for_user = &record;
  const auto before = threads_in_process();
  EXPECT_EQ(fault(context), "");
  EXPECT_EQ(threads_in_process(), before);
  EXPECT_GT(record.calls, 0);
  EXPECT_EQ(record.most_tasks, 3);
  EXPECT_FALSE(record.nested);
}

TEST_F(Threads, SmallWorkStaysOnTheCallingThread) {
  // One token, however large the tables that it reads a row of.
  const Library& rope = Library::of("rope", best_config(f32));
  Problem small = problem_of_size("rope", f32, 4, 1024);
  small.inputs["cos"] = small.inputs["sin"] = Values({8192, 64}, f32);
  Arguments arguments = rope.prepare(small);
  SerialFor record;
  arguments.context = {
      sizeof(halyard_context), 8, SerialFor::run, &record, nullptr, 0, nullptr, nullptr};
  EXPECT_EQ(rope.call(arguments), HALYARD_OK);
  EXPECT_EQ(record.calls, 0);
}

TEST_F(Threads, CallersMayRunAtOnceAndKeepTheirOwnErrors) {
  std::vector<std::jthread> callers;
  for (int id = 1; id <= 4; ++id) {
    callers.emplace_back([&, id] {
      Arguments bad = library.prepare(problem);
      bad.params["eps"] = -id;
      EXPECT_EQ(library.call(bad), HALYARD_INVALID);
      for (int i = 0; i < 5; ++i) EXPECT_EQ(fault(on(id)), "");
      EXPECT_THAT(library.last_error(), testing::HasSubstr("eps=-" + std::to_string(id)));
    });
  }
}

TEST_F(Threads, ThePoolSurvivesManyShortCallsAndSleeps) {
  Arguments arguments = library.prepare(problem);
  for (int i = 0; i < 300; ++i) {
    arguments.context.threads = 2 + (i % 4);
    ASSERT_EQ(library.call(arguments), HALYARD_OK);
    if (i % 10 == 0) std::this_thread::sleep_for(std::chrono::microseconds(i));
  }
  EXPECT_EQ(mismatch(arguments.tensors["dx"]->values(), expected.at("dx")), "");
}

TEST_F(Threads, WorkersRoundAsTheCallerDoes) {
  Arguments alone = library.prepare(problem), shared = library.prepare(problem);
  alone.context = on(1);
  shared.context = on(4);
  ASSERT_EQ(library.call(shared), HALYARD_OK);
  const auto nearest = shared.tensors["dx"]->bits();
  std::fesetround(FE_UPWARD);
  if (std::fegetround() != FE_UPWARD) GTEST_SKIP() << "this platform only rounds to nearest";
  EXPECT_EQ(library.call(alone) | library.call(shared), HALYARD_OK);
  std::fesetround(FE_TONEAREST);
  EXPECT_TRUE(shared.tensors["dx"]->bits() == alone.tensors["dx"]->bits());
  EXPECT_TRUE(shared.tensors["dx"]->bits() != nearest);
}

TEST_F(Threads, ScratchDoesNotGrowWithTheBatch) {
  for (const std::string& op : kFusedOperators + kPlainOperators + Names{"rope_table"}) {
    const Library& each = Library::of(op, best_config(f32));
    const auto need = [&](int64_t rows) {
      Arguments arguments = each.prepare(problem_of_size(op, f32, 5, 512));
      arguments.context = on(4);
      if (op == "rope_table") arguments.params["max_position"] = static_cast<double>(rows);
      for (const auto& entry : arguments.tensors) {
        if (entry.second->tensor.shape[0] == 5) entry.second->tensor.shape[0] = rows;
      }
      return each.workspace(arguments);
    };
    EXPECT_EQ(need(1'000'000), need(10'000)) << op;
  }
}

}  // namespace
}  // namespace halyard::test::threads_test
