// Locks, made of the system's futex so that they are the same everywhere.
#pragma once

#include "runtime/os.h"

namespace halyard::runtime {

class Mutex {
 public:
  void lock() {
    int32_t expected = kFree;
    if (state_.compare_exchange_strong(expected, kHeld)) return;
    while (state_.exchange(kWanted) != kFree) os::sleep_while(state_, kWanted);
  }
  void unlock() {
    if (state_.exchange(kFree) == kWanted) os::wake(state_);
  }
  // For the child of a fork.
  void reset() { state_ = kFree; }

 private:
  static constexpr int32_t kFree = 0, kHeld = 1, kWanted = 2;
  std::atomic<int32_t> state_{kFree};
};

class Lock {
 public:
  explicit Lock(Mutex& mutex) : mutex_(mutex) { mutex_.lock(); }
  ~Lock() { mutex_.unlock(); }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;

 private:
  Mutex& mutex_;
};

class Once {
 public:
  bool is_done() const { return done_.load(std::memory_order_acquire); }
  void run(void (*function)()) {
    if (is_done()) return;
    const Lock lock(mutex_);
    if (!is_done()) function();
    done_ = true;
  }
  // For the child of a fork.
  void reset() { done_ = false, mutex_.reset(); }

 private:
  std::atomic<bool> done_{false};
  Mutex mutex_;
};

}  // namespace halyard::runtime
