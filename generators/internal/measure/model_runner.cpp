#include "generators/internal/measure/model_runner.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include <numeric>

#include "base/text.h"

namespace halyard::internal {
namespace {

size_t bytes_in(const DLTensor& t) {
  return std::accumulate(t.shape, t.shape + t.ndim, size_t{t.dtype.bits} / 8, std::multiplies());
}

// Only the pages that a run touches take memory, so room for a large bound costs nothing.
std::shared_ptr<void> reserve_pages(size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) fail("could not allocate a workspace of {} bytes", bytes);
  madvise(memory, bytes, MADV_HUGEPAGE);
  return {memory, [bytes](void* pages) { munmap(pages, bytes); }};
}

}  // namespace

// The library is never unloaded, since its threads outlive its models.
ModelRunner::ModelRunner(const Path& library, const std::string& name, const Path& weights,
                         int threads)
    : name_(name), library_(dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (library_ == nullptr) fail("{}", dlerror());
  while (call<DLTensor>("input", static_cast<int32_t>(inputs_)).ndim >= 0) ++inputs_;
  while (call<DLTensor>("output", static_cast<int32_t>(outputs_)).ndim >= 0) ++outputs_;
  runtime::Backend backend{};
  find_backend(call<DLTensor>("output", 0).device.device_type, backend);
  if (backend != runtime::Backend::cpu) context_ = (device_ = Device::open(backend))->context;
  context_.threads = threads;
  check(call("load", &context_, weights.c_str(), &model_));
}

ModelRunner::~ModelRunner() {
  if (model_ != nullptr)
    reinterpret_cast<halyard_status (*)(void*, void*)>(dlsym(library_, (name_ + "_free").c_str()))(
        &context_, model_);
}

void* ModelRunner::find(const char* function) const {
  void* found = dlsym(library_, (name_ + "_" + function).c_str());
  if (found == nullptr)
    fail("the library has no function {}_{}: compile the model again", name_, function);
  return found;
}

void ModelRunner::check(halyard_status status) const {
  if (status != HALYARD_OK) fail("{}", call<const char*>("last_error"));
}

void ModelRunner::wait() const {
  if (device_) device_->wait();
}

std::vector<DLTensor> ModelRunner::on_device(std::span<const DLTensor> tensors, bool copies,
                                             std::vector<std::shared_ptr<void>>& owners) const {
  std::vector<DLTensor> all(tensors.begin(), tensors.end());
  for (DLTensor& tensor : device_ ? std::span(all) : std::span<DLTensor>()) {
    const size_t bytes = bytes_in(tensor);
    void* memory = owners.emplace_back(device_->allocate(std::max<size_t>(bytes, 1))).get();
    if (copies && bytes > 0)
      device_->upload(memory, 0, static_cast<char*>(tensor.data) + tensor.byte_offset, bytes);
    tensor = {memory,
              {info(device_->backend).device_type, 0},
              tensor.ndim,
              tensor.dtype,
              tensor.shape,
              nullptr,
              0};
  }
  return all;
}

std::vector<halyard_shape> ModelRunner::shapes(std::span<const DLTensor> inputs, int64_t bound) {
  if (inputs.size() != inputs_)
    fail("the model has {} inputs, and was given {}", inputs_, inputs.size());
  const std::scoped_lock lock(mutex_);
  std::vector<std::shared_ptr<void>> owners;
  std::vector<halyard_shape> all(outputs_);
  check(call("shapes", &context_, model_, on_device(inputs, true, owners).data(), bound, all.data(),
             nullptr));
  return all;
}

bool ModelRunner::run(std::span<const DLTensor> inputs, std::span<const DLTensor> outputs,
                      halyard_run& options) {
  if (inputs.size() != inputs_ || outputs.size() != outputs_)
    fail("the model has {} inputs and {} outputs", inputs_, outputs_);
  const std::scoped_lock lock(mutex_);
  std::vector<std::shared_ptr<void>> owners;
  const std::vector<DLTensor> given = on_device(inputs, true, owners),
                              results = on_device(outputs, false, owners);
  size_t bytes = 0;
  check(call("shapes", &context_, model_, given.data(), options.bound, nullptr, &bytes));
  if (bytes > context_.workspace_size) {
    workspace_.reset(), context_.workspace = nullptr, context_.workspace_size = 0;
    // A decoder needs a little more for each token.
    bytes += bytes / 8;
    workspace_ = device_ ? device_->allocate(bytes) : reserve_pages(bytes);
    context_.workspace = workspace_.get(), context_.workspace_size = bytes;
  }
  const halyard_status status =
      call("run_with", &context_, model_, given.data(), results.data(), &options);
  wait();
  if (status == HALYARD_BOUND_TOO_SMALL) return false;
  check(status);
  for (size_t i = 0; device_ && i < outputs.size(); ++i) {
    if (const size_t size = bytes_in(outputs[i]); size > 0)
      device_->download(static_cast<char*>(outputs[i].data) + outputs[i].byte_offset,
                        results[i].data, 0, size);
  }
  return true;
}

}  // namespace halyard::internal
