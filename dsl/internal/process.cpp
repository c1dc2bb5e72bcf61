#include "dsl/internal/process.h"

#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <thread>

#include "dsl/internal/text.h"
#include "runtime/cpu.h"

namespace halyard::internal {

namespace {

void limit_life(pid_t parent, double seconds) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  if (seconds <= 0) return;
  sigset_t alarm;
  sigemptyset(&alarm);
  sigaddset(&alarm, SIGALRM);
  sigprocmask(SIG_UNBLOCK, &alarm, nullptr);
  signal(SIGALRM, SIG_DFL);
  const auto micros = static_cast<int64_t>(seconds * 1e6) + 1;
  const itimerval once{{}, {micros / 1'000'000, micros % 1'000'000}};
  setitimer(ITIMER_REAL, &once, nullptr);
}

}  // namespace

void run_forked(const std::function<void()>& function, double seconds) {
  const UnnamedFile log;
  const pid_t parent = getpid(), child = fork();
  if (child < 0) fail("cannot start a process: {}", std::strerror(errno));
  if (child == 0) {
    limit_life(parent, seconds);
    const int fd = log.fd;
    if (dup2(fd, STDOUT_FILENO) < 0 || dup2(fd, STDERR_FILENO) < 0) _exit(1);
    try {
      function();
      _exit(0);
    } catch (const std::exception& e) {
      dprintf(fd, "%s", e.what());
    } catch (...) {
      dprintf(fd, "an exception of an unknown type");
    }
    _exit(1);
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) fail("cannot wait for a process: {}", std::strerror(errno));
  }
  if (WIFEXITED(status) && WEXITSTATUS(status) == 0) return;
  using enum ChildError::Ending;
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM)
    throw ChildError(timed_out, fmt::format("it took more than {} s", seconds));
  const std::string printed = log.read().substr(0, 4000);
  if (WIFEXITED(status)) throw ChildError(failed, printed);
  throw ChildError(crashed, printed + (printed.empty() ? "" : " ") + strsignal(WTERMSIG(status)));
}

void run_program(const std::vector<std::string>& command, const Path& directory) {
  std::vector<char*> argv;
  argv.reserve(command.size() + 1);
  for (const std::string& word : command) argv.push_back(const_cast<char*>(word.c_str()));
  argv.push_back(nullptr);
  within(command[0], [&] {
    run_forked([&] {
      if (chdir(directory.c_str()) == 0) execvp(argv[0], argv.data());
      fail("cannot run it: {}", std::strerror(errno));
    });
  });
}

void run_jobs(const std::vector<std::function<void()>>& jobs, int threads) {
  if (threads == 0) threads = runtime::this_cpu().threads;
  std::atomic<size_t> next = 0;
  std::mutex mutex;
  std::exception_ptr failure;
  const auto work = [&] {
    try {
      for (size_t i = next++; i < jobs.size(); i = next++) jobs[i]();
    } catch (...) {
      next = jobs.size();
      const std::scoped_lock lock(mutex);
      if (!failure) failure = std::current_exception();
    }
  };
  {
    std::vector<std::jthread> workers;
    for (int i = 1; i < threads; ++i) workers.emplace_back(work);
    work();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace halyard::internal
