#include "base/process.h"

#include <pthread.h>
#include <spawn.h>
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
#include <utility>

#include "base/text.h"
#include "runtime/cpu.h"

namespace halyard::internal {

namespace {

constexpr size_t kMostPrinted = 4000;

std::atomic<bool> is_owned = false;

// A thread that has guards reads, and a fork writes.
thread_local int guards = 0;
pthread_rwlock_t fork_lock = PTHREAD_RWLOCK_INITIALIZER;
[[maybe_unused]] const int fork_handlers = pthread_atfork(
    [] { pthread_rwlock_wrlock(&fork_lock); }, [] { pthread_rwlock_unlock(&fork_lock); },
    [] { fork_lock = PTHREAD_RWLOCK_INITIALIZER; });

// A host that ignores SIGCHLD, or reaps every child itself, hides a child's status from us. So a
// shell waits for the program, and writes the status to a file. Its arguments are the directory,
// the variables to set, `--` and the command.
constexpr const char* kReportStatus =
    R"(cd "$1" && shift && until [ "$1" = -- ]; do export "$1"; shift; done && shift && "$@" 3>&-
       echo $? >&3)";

pid_t spawn(const std::vector<std::string>& command, int log, int status) {
  std::vector<char*> argv;
  argv.reserve(command.size() + 1);
  for (const std::string& word : command) argv.push_back(const_cast<char*>(word.c_str()));
  argv.push_back(nullptr);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  for (const auto& [from, to] : {std::pair(log, STDOUT_FILENO), {log, STDERR_FILENO}, {status, 3}})
    posix_spawn_file_actions_adddup2(&files, from, to);
  sigset_t none, child_ended;
  sigemptyset(&none);
  sigemptyset(&child_ended);
  sigaddset(&child_ended, SIGCHLD);
  posix_spawnattr_t signals;
  posix_spawnattr_init(&signals);
  posix_spawnattr_setsigmask(&signals, &none);
  posix_spawnattr_setsigdefault(&signals, &child_ended);
  posix_spawnattr_setflags(&signals, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  pid_t child = 0;
  const int error = posix_spawn(&child, argv[0], &files, &signals, argv.data(), environ);
  posix_spawnattr_destroy(&signals);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) fail("cannot start a process: {}", std::strerror(error));
  return child;
}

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

void own_process() {
  is_owned = true;
  // It may have been left ignored by whatever started us.
  signal(SIGCHLD, SIG_DFL);
}

bool owns_process() { return is_owned; }

ForkGuard::ForkGuard() : holds_(!owns_process()) {
  // Its first call registers a handler, which an older C library does not allow during a fork.
  runtime::this_cpu();
  if (holds_ && guards++ == 0) pthread_rwlock_rdlock(&fork_lock);
}

ForkGuard::~ForkGuard() {
  if (holds_ && --guards == 0) pthread_rwlock_unlock(&fork_lock);
}

ForkGuardPause::ForkGuardPause() : guards_(std::exchange(guards, 0)) {
  if (guards_ > 0) pthread_rwlock_unlock(&fork_lock);
}

ForkGuardPause::~ForkGuardPause() {
  guards = guards_;
  if (guards_ > 0) pthread_rwlock_rdlock(&fork_lock);
}

void run_forked(const std::function<void()>& function, double seconds) {
  if (!owns_process()) fail("only Halyard's own programs can run this, since it forks");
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
  const std::string printed = log.read().substr(0, kMostPrinted);
  if (WIFEXITED(status)) throw ChildError(failed, printed);
  throw ChildError(crashed, printed + (printed.empty() ? "" : " ") + strsignal(WTERMSIG(status)));
}

void run_program(const std::vector<std::string>& command, const Path& directory,
                 const std::map<std::string, std::string>& more_environment) {
  const UnnamedFile log, status;
  std::vector<std::string> words = {"/bin/sh", "-c", kReportStatus, "sh", absolute(directory)};
  for (const auto& [name, value] : more_environment) words.push_back(name + "=" + value);
  words.emplace_back("--");
  words.insert(words.end(), command.begin(), command.end());
  const pid_t child = spawn(words, log.fd, status.fd);
  // Even where it fails for want of a status, this returns only once the child has ended.
  while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
  const std::string code = status.read();
  if (code == "0\n") return;
  const char* what = code.empty()                         ? "it was interrupted "
                     : code == "126\n" || code == "127\n" ? "cannot run it: "
                                                          : "";
  throw ChildError(
      ChildError::Ending::failed,
      fmt::format("{}: {}{}", command[0], what, trimmed(log.read().substr(0, kMostPrinted))));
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
