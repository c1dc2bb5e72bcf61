// A library's threads on Linux, whose processes can fork.
#include <dlfcn.h>
#include <sys/wait.h>

#include <atomic>
#include <thread>

#include "tests/support/threads.h"

namespace halyard::test::fork_test {
namespace {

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
  using Word = const void*;
  const auto function =
      reinterpret_cast<halyard_status (*)(Word, Word, Word, Word, Word, Word, Word)>(
          library.function(kOp));
  const std::array<const void*, 5> t = {&busy["dy"], &busy["x"], &busy["weight"], &busy["dx"],
                                        &busy["dweight"]};
  std::atomic<int> calls = 0;
  const std::jthread other([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++calls)
      function(&busy.context, t[0], t[1], t[2], t[3], t[4], params.data());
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

}  // namespace
}  // namespace halyard::test::fork_test
