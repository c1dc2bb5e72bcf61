// Matching a call against its signature takes longer than a small kernel does, and a model makes
// the same few calls again and again. So a library remembers the outcome for recent shapes.
#pragma once

#include <atomic>

#include "runtime/call.h"

namespace halyard::runtime {

// describe(), from memory if a call with the same parameters, types, shapes and strides was seen.
class RecentCall {
 public:
  RecentCall(const Signature& signature, const DLTensor* const* tensors, const void* params);
  ~RecentCall() {
    if (taken_ != nullptr) taken_->store(false, std::memory_order_release);
  }
  RecentCall(const RecentCall&) = delete;
  RecentCall& operator=(const RecentCall&) = delete;

  halyard_status status() const { return status_; }
  Call& call() { return *call_; }

 private:
  Call own_;  // for when another call is using the remembered one
  Call* call_ = &own_;
  std::atomic<bool>* taken_ = nullptr;
  halyard_status status_ = HALYARD_OK;
};

}  // namespace halyard::runtime
