#include "runtime/pool.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "runtime/cpu.h"

namespace halyard::runtime {
namespace {

// Waking a sleeper takes tens of microseconds, as long as many calls last, so a waiter spins for
// about that time first.
constexpr int64_t kSpinNanoseconds = 100'000;

// A number that threads can wait on.
class alignas(64) Signal {
 public:
  std::atomic<int32_t> value{0};

  void wait_while(int32_t old) {
    const int64_t deadline = os::nanoseconds() + kSpinNanoseconds;
    do {
      for (int i = 0; i < 32; ++i, relax()) {
        if (value.load() != old) return;
      }
    } while (os::nanoseconds() < deadline);
    ++sleepers_;
    while (value.load() == old) os::sleep_while(value, old);
    --sleepers_;
  }

  bool has_sleeper() const { return sleepers_.load() > 0; }

  void wake() {
    if (has_sleeper()) os::wake(value);
  }

  void reset() {
    value = 0;
    sleepers_ = 0;
  }

 private:
  std::atomic<int32_t> sleepers_{0};
};

class Pool {
 public:
  // Sleepers are worth waking if a call has just gone without them, since more are likely to
  // follow.
  bool is_too_slow() {
    if (!orders_[1].has_sleeper()) return false;
    return os::nanoseconds() - last_alone_.load() > kSpinNanoseconds;
  }
  void note_alone() { last_alone_ = os::nanoseconds(); }

  bool try_run(int32_t count, void (*task)(void*, int32_t), void* closure) {
    // Before the pool is first taken, so that no child inherits it taken.
    if (!is_registered_) {
      os::after_fork([] { instance.forget(); });
      os::before_unload([] { instance.stop(); });
      is_registered_ = true;
    }
    if (taken_.exchange(true)) return false;
    grow(count);
    task_ = task;
    closure_ = closure;
    unfinished_.value = count - 1;
    // Task i goes to worker i each time, whose cache may still hold its data.
    for (int i = 1; i < count; ++i) {
      orders_[i].value = kRun;
      orders_[i].wake();
    }
    task(closure, 0);
    // A worker that is slow to wake delays nothing: its task is done here instead.
    for (int i = 1; i < count; ++i) claim(i);
    while (const int32_t left = unfinished_.value.load()) unfinished_.wait_while(left);
    taken_ = false;
    return true;
  }

  // The workers must not outlive the code of a library that is unloaded. This leaves the pool
  // taken, so that any later call runs on its own thread.
  void stop() {
    if (taken_.exchange(true)) return;
    for (int i = 1; i < started_; ++i) {
      orders_[i].value = kStop;
      orders_[i].wake();
      os::join(workers_[i]);
    }
  }

  static Pool instance;

 private:
  static constexpr int32_t kIdle = 0, kRun = 1, kStop = 2;

  void claim(int i) {
    int32_t expected = kRun;
    if (!orders_[i].value.compare_exchange_strong(expected, kIdle)) return;
    task_(closure_, i);
    if (--unfinished_.value == 0) unfinished_.wake();
  }

  static void work(os::Worker& self) {
    const auto i = static_cast<int>(&self - instance.workers_.data());
    Signal& order = instance.orders_[i];
    for (order.wait_while(kIdle); order.value.load() != kStop; order.wait_while(kIdle))
      instance.claim(i);
  }

  // If a worker cannot be started, the others do its share.
  void grow(int wanted) {
    if (started_ >= wanted) return;
    this_cpu();  // which finds the CPUs that workers may use
    for (started_ = std::max(started_, 1); started_ < wanted; ++started_) {
      workers_[started_].body = work;
      if (!os::start(workers_[started_])) return;
    }
  }

  // After fork(), the child has none of the threads.
  void forget() {
    started_ = 0;
    for (Signal& order : orders_) order.reset();
    unfinished_.reset();
    taken_ = false;
  }

  std::atomic<bool> taken_{false}, is_registered_{false};
  std::atomic<int64_t> last_alone_{0};
  int started_ = 0;  // counting the caller, which is thread 0
  std::array<os::Worker, kMaxThreads> workers_{};

  std::array<Signal, kMaxThreads> orders_;
  void (*task_)(void*, int32_t) = nullptr;
  void* closure_ = nullptr;
  Signal unfinished_;
};

constinit Pool Pool::instance;

}  // namespace

bool pool_is_too_slow() { return Pool::instance.is_too_slow(); }

void note_call_without_pool() { Pool::instance.note_alone(); }

void pool_parallel_for(void*, int32_t count, void (*task)(void*, int32_t), void* closure) {
  if (Pool::instance.try_run(count, task, closure)) return;
  for (int32_t i = 0; i < count; ++i) task(closure, i);
}

}  // namespace halyard::runtime
