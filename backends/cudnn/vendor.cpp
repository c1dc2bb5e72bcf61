// The cudnn.* groups of a model. This directory is compiled with Halyard, and goes into the
// archives that need it.
#include <map>
#include <mutex>
#include <string>

#include "backends/cudnn/plan.h"
#include "runtime/model/table.h"

namespace halyard::cudnn {
namespace {

// No exception may reach the caller's C.
template <class F>
halyard_status guarded(halyard_status failure, const F& f) noexcept {
  try {
    f();
    return HALYARD_OK;
  } catch (const std::exception& e) {
    runtime::Message("cuDNN").add("%s", e.what());
    return failure;
  }
}

class Session final : public runtime::Vendor {
 public:
  Session() { HALYARD_CUDNN(cudnnCreate, &handle_); }

  halyard_status prepare(int step, const runtime::Call& call, size_t& scratch) override {
    return guarded(HALYARD_UNSUPPORTED, [&] {
      const std::string op = call.subject();
      if (op != "conv2d" && op != "attention")
        throw std::runtime_error("it does not compute " + op);
      scratch = (plans_[step] = (op == "conv2d" ? plan_convolution : plan_attention)(handle_, call))
                    ->scratch_bytes;
    });
  }

  halyard_status run(int step, const runtime::Call& call, const halyard_context& context) override {
    return guarded(HALYARD_DEVICE_FAILED, [&] {
      // A handle serves one thread at a time.
      const std::scoped_lock lock(mutex_);
      HALYARD_CUDNN(cudnnSetStream, handle_, static_cast<cudaStream_t>(context.cuda_stream));
      plans_.at(step)->run(handle_, call, context.workspace);
    });
  }

  void destroy() override {
    plans_.clear();
    cudnnDestroy(handle_);
    delete this;
  }

 private:
  cudnnHandle_t handle_ = nullptr;
  std::mutex mutex_;
  std::map<int, std::unique_ptr<Plan>> plans_;
};

}  // namespace

void check(const char* function, cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 200> detail{};
  cudnnGetLastErrorString(detail.data(), detail.size() - 1);
  throw std::runtime_error(std::string(function) + " failed with " + cudnnGetErrorString(status) +
                           " " + detail.data());
}

const runtime::View& tensor(const runtime::Call& call, std::string_view name) {
  for (int t = 0; t < call.signature.tensors.count; ++t) {
    if (name == call.name(t)) return call.views[t];
  }
  throw std::logic_error("the operator has no tensor " + std::string(name));
}

double param(const runtime::Call& call, std::string_view name) {
  for (int s = 0; s < call.signature.symbols.count; ++s) {
    if (name == call.signature.text(call.signature.symbols[s].name)) return call.symbols[s];
  }
  throw std::logic_error("the operator has no parameter " + std::string(name));
}

}  // namespace halyard::cudnn

extern "C" halyard_status halyard_open_cudnn(halyard::runtime::Vendor*& vendor) {
  return halyard::cudnn::guarded(HALYARD_UNSUPPORTED,
                                 [&] { vendor = new halyard::cudnn::Session(); });
}
