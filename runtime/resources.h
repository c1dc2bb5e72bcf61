// Gives a running kernel its threads and its scratch memory.
#pragma once

#include <cstdlib>

#include "runtime/call.h"

namespace halyard::runtime {

class Resources final : public Host {
 public:
  // With `query`, the kernel is stopped as soon as it has said what it needs.
  Resources(const Call& call, const halyard_context* context, bool query);
  ~Resources() {
    if (allocated_ != nullptr) free(allocated_);
  }
  Resources(const Resources&) = delete;
  Resources& operator=(const Resources&) = delete;

  Verdict plan(Frame& frame, const Plan& plan) override;
  void parallel_for(LoopBody body, int min, int extent, void* closure) override;

  // The kernel may be called for each of several parts of the work, this many in all.
  void set_parts(int64_t parts) { parts_ = static_cast<double>(parts); }
  halyard_status status() const { return status_; }
  size_t workspace_bytes() const { return workspace_bytes_; }
  bool streaming() const { return verdict_ == Verdict::run_streaming; }

 private:
  halyard_status provide(const Plan& plan);

  const Call& call_;
  halyard_context context_ = HALYARD_CONTEXT_INIT;
  bool query_;
  double parts_ = 1;
  halyard_status status_ = HALYARD_OK;
  Verdict verdict_ = Verdict::stop;
  int threads_ = 1;
  size_t workspace_bytes_ = 0;
  int64_t task_bytes_ = 0;
  char* shared_ = nullptr;
  char* tasks_ = nullptr;
  void* allocated_ = nullptr;
  std::array<char, 8192> small_;
};

}  // namespace halyard::runtime
