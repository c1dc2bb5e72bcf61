// Runs a compiled model's shared library on tensors in the host's memory, whatever its target.
#pragma once

#include <mutex>
#include <span>

#include "base/files.h"
#include "generators/internal/device.h"
#include "runtime/model/api.h"

namespace halyard::internal {

// Each function throws the library's message. Threads that share one take turns.
class ModelRunner {
 public:
  ModelRunner(const Path& library, const std::string& name, const Path& weights, int threads);
  ~ModelRunner();
  ModelRunner(const ModelRunner&) = delete;
  ModelRunner& operator=(const ModelRunner&) = delete;

  std::string signature() const { return call<const char*>("signature"); }
  std::vector<halyard_shape> shapes(std::span<const DLTensor> inputs, int64_t bound);
  // False if the bound was too small. On a GPU the tensors must be compact, and are copied.
  bool run(std::span<const DLTensor> inputs, std::span<const DLTensor> outputs,
           halyard_run& options);
  // Until a GPU has done its work.
  void wait() const;

 private:
  template <class Result = halyard_status, class... Arguments>
  Result call(const char* function, Arguments... arguments) const {
    return reinterpret_cast<Result (*)(Arguments...)>(find(function))(arguments...);
  }
  void* find(const char* function) const;
  void check(halyard_status status) const;
  // The same tensors on the device, in memory that lasts as long as `owners`.
  std::vector<DLTensor> on_device(std::span<const DLTensor> tensors, bool copies,
                                  std::vector<std::shared_ptr<void>>& owners) const;

  std::string name_;
  void *library_, *model_ = nullptr;
  size_t inputs_ = 0, outputs_ = 0;
  std::shared_ptr<Device> device_;
  halyard_context context_ = HALYARD_CONTEXT_INIT;
  std::shared_ptr<void> workspace_;
  std::mutex mutex_;
};

}  // namespace halyard::internal
