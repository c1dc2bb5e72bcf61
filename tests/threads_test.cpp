// A library's threads, and its caller's.
#include <dlfcn.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>

#include <atomic>
#include <cfenv>
#include <filesystem>
#include <thread>

#include "tests/support/library.h"

namespace halyard::test::threads_test {
namespace {

// It has scratch memory, shared and for each thread, and more than one parallel loop.
const std::string kOp = "rmsnorm_bwd";

ptrdiff_t threads_in_process() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

class Threads : public testing::Test {
 protected:
  const Library& library = Library::of(kOp, best_config(f32));
  const Problem problem = problem_of_size(kOp, f32, 200, 700);
  const Tensors expected = reference(problem);

  // "" if the call gives the right answer.
  std::string fault(const halyard_context& context) const {
    Arguments arguments = library.prepare(problem);
    arguments.context = context;
    if (library.call(arguments) != HALYARD_OK) return library.last_error();
    return mismatch(arguments.tensors["dx"]->values(), expected.at("dx")) +
           mismatch(arguments.tensors["dweight"]->values(), expected.at("dweight"));
  }

  static halyard_context on(int threads) {
    halyard_context context = HALYARD_CONTEXT_INIT;
    context.threads = threads;
    return context;
  }
};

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

TEST_F(Threads, CallsWorkAfterAForkInTheMiddleOfAnother) {
  if (dlsym(RTLD_DEFAULT, "__tsan_init") != nullptr)
    GTEST_SKIP() << "ThreadSanitizer cannot follow threads that start after a fork";
  Arguments busy = library.prepare(problem), child = library.prepare(problem);
  busy.context = child.context = on(3);
  ASSERT_EQ(library.call(busy), HALYARD_OK);
  const std::vector<int64_t> params = library.pack_params(busy);
  const Pages workspace(library.workspace(busy));
  busy.context.workspace = workspace.begin();
  busy.context.workspace_size = library.workspace(busy);
  // Only the library runs on this thread: a sanitizer's malloc does not survive a fork.
  const auto function = library.function(kOp);
  const std::array<const void*, 5> t = {&busy["dy"], &busy["x"], &busy["weight"], &busy["dx"],
                                        &busy["dweight"]};
  std::atomic<int> calls = 0;
  const std::jthread other([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++calls)
      function(&busy.context, t[0], t[1], t[2], t[3], t[4], params.data(), nullptr, nullptr);
  });
  while (calls == 0) std::this_thread::yield();

  for (int i = 0; i < 5; ++i) {
    const pid_t pid = fork();
    if (pid == 0) {
      alarm(60);
      const bool right = library.call(child) == HALYARD_OK &&
                         mismatch(child.tensors["dx"]->values(), expected.at("dx")).empty();
      _exit(!right ? 1 : threads_in_process() < 3 ? 2 : 0);
    }
    int status = -1;
    ASSERT_EQ(waitpid(pid, &status, 0), pid);
    EXPECT_EQ(status, 0);
  }
}

TEST_F(Threads, AForkedChildThatPinsItselfStaysOnItsCpu) {
  ASSERT_EQ(fault(on(1)), "");
  const Arguments arguments = library.prepare(problem);
  const pid_t pid = fork();
  if (pid == 0) {
    const auto before = threads_in_process();
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    _exit(sched_setaffinity(0, sizeof one, &one) == 0 && library.call(arguments) == HALYARD_OK &&
                  threads_in_process() == before
              ? 0
              : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(pid, &status, 0), pid);
  EXPECT_EQ(status, 0);
}

TEST_F(Threads, WorkersRoundAsTheCallerDoes) {
  Arguments alone = library.prepare(problem), shared = library.prepare(problem);
  alone.context = on(1);
  shared.context = on(4);
  ASSERT_EQ(library.call(shared), HALYARD_OK);
  const auto nearest = shared.tensors["dx"]->bits();
  std::fesetround(FE_UPWARD);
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
