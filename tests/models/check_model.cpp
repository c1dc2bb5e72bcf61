// Runs a compiled model as an application would, and compares. It needs no Halide.
//
//   check_model DIR TOLERANCE REFERENCE...
//
// DIR has libmodel.so, model.safetensors and case.safetensors. That has input.0, input.1, and so
// on, and REFERENCE.0 and so on for the outputs. The tolerance is a share of the largest value.
#include <dlfcn.h>

#include <atomic>
#include <cmath>
#include <cstring>

#include "base/numbers.h"
#include "base/text.h"
#include "generators/internal/device.h"
#include "generators/internal/safetensors.h"

namespace {
std::atomic<int> allocations = 0;
}

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" void* __libc_malloc(size_t bytes);
extern "C" void* malloc(size_t bytes) { return ++allocations, __libc_malloc(bytes); }
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace halyard::internal {
namespace {

// Around each piece of memory, and in it at first. It is a NaN in every type.
constexpr char kPoison = '\xff';
constexpr size_t kMargin = 256;

DType dtype_of(const DLTensor& tensor) {
  const auto is_its = [&](const auto& e) {
    return std::memcmp(&e.dtype, &tensor.dtype, sizeof e.dtype) == 0;
  };
  return static_cast<DType>(std::ranges::find_if(runtime::kElements, is_its) -
                            runtime::kElements.begin());
}

class Memory {
 public:
  Memory(Device* device, size_t before, const std::string& content)
      : device_(device),
        before_(before),
        host_(std::string(before, kPoison) + content + std::string(kMargin, kPoison)) {
    if (device == nullptr) return;
    remote_ = device->allocate(host_.size());
    device->upload(remote_.get(), 0, host_.data(), host_.size());
  }

  void* data() { return device_ != nullptr ? remote_.get() : host_.data(); }

  std::string read() {
    if (device_ != nullptr) device_->download(host_.data(), remote_.get(), 0, host_.size());
    if (host_.find_first_not_of(kPoison) < before_ ||
        !host_.ends_with(std::string(kMargin, kPoison)))
      fail("something was written outside a tensor or the workspace");
    return host_.substr(before_, host_.size() - before_ - kMargin);
  }

 private:
  Device* device_;
  size_t before_;
  std::string host_;
  std::shared_ptr<void> remote_;
};

class Library {
 public:
  explicit Library(const Path& path) : handle_(dlopen(path.c_str(), RTLD_NOW)) {
    if (handle_ == nullptr) fail("{}", dlerror());
  }

  template <class Result, class... Arguments>
  Result call(const char* name, Arguments... arguments) const {
    return reinterpret_cast<Result (*)(Arguments...)>(dlsym(handle_, name))(arguments...);
  }
  template <class... Arguments>
  void must(const char* name, Arguments... arguments) const {
    if (call<halyard_status>(name, arguments...) != HALYARD_OK)
      fail("{}", call<const char*>("model_last_error"));
  }

  std::vector<DLTensor> tensors(const char* name) const {
    std::vector<DLTensor> all;
    while (call<DLTensor>(name, static_cast<int32_t>(all.size())).ndim >= 0)
      all.push_back(call<DLTensor>(name, static_cast<int32_t>(all.size())));
    return all;
  }

 private:
  void* handle_;
};

double error_of(const std::string& got, DType dtype, const Array& expected) {
  const DType type = dtype_of(*expected.tensor());
  const size_t count = got.size() / bytes_of(dtype);
  if (count * bytes_of(type) != expected.bytes())
    fail("it has {} elements, which is not as expected", count);
  double largest = 0, worst = 0;
  for (size_t i = 0; i < count; ++i) {
    const double a = load_number(dtype, &got[i * bytes_of(dtype)]),
                 b = load_number(type, expected.data() + (i * bytes_of(type)));
    if (std::isfinite(b)) largest = std::max(largest, std::abs(b));
    if (a == b || (std::isnan(a) && std::isnan(b))) continue;
    if (!std::isfinite(a - b) || is_integer(dtype)) fail("element {} is {}, expected {}", i, a, b);
    worst = std::max(worst, std::abs(a - b));
  }
  return worst == 0 ? 0 : worst / largest;
}

void check(const Path& directory, double tolerance, const std::vector<std::string>& references) {
  const Library library(absolute(directory) / "libmodel.so");
  const std::string file = read_file(directory / "case.safetensors");
  const auto array = [&](const std::string& kind, size_t i) {
    const std::string name = fmt::format("{}.{}", kind, i);
    return std::move(parse_safetensors(file, {name}).at(name));
  };
  std::vector<DLTensor> inputs = library.tensors("model_input"),
                        outputs = library.tensors("model_output");
  runtime::Backend backend{};
  find_backend(outputs.at(0).device.device_type, backend);
  const std::shared_ptr<Device> device =
      backend != runtime::Backend::cpu ? Device::open(backend) : nullptr;
  halyard_context context = HALYARD_CONTEXT_INIT;
  if (device) context = device->context;

  std::vector<Memory> memories;
  std::vector<std::string> given;
  memories.reserve(inputs.size() + outputs.size());
  const auto attach = [&](DLTensor& tensor, const std::string& content) {
    tensor.data = memories.emplace_back(device.get(), tensor.byte_offset = kMargin, content).data();
  };
  for (DLTensor& input : inputs) {
    const Array values = array("input", given.size());
    attach(input, given.emplace_back(values.data(), values.bytes()));
  }
  for (DLTensor& output : outputs)
    attach(output,
           std::string(Array(output.dtype, {output.shape, output.shape + output.ndim}).bytes(),
                       kPoison));

  void* model = nullptr;
  library.must("model_load", &context, (directory / "model.safetensors").c_str(), &model);
  context.workspace_size = library.call<size_t>("model_workspace", model);
  Memory workspace(device.get(), 0, std::string(context.workspace_size, kPoison));
  context.workspace = workspace.data();
  allocations = 0;
  library.must("model_run", &context, model, inputs.data(), outputs.data());
  if (!device && allocations > 0) fail("the run allocated {} times", allocations.load());
  workspace.read();
  library.must("model_free", &context, model);
  library.must("model_release", &context);

  for (size_t i = 0; i < inputs.size(); ++i) {
    if (memories[i].read() != given[i]) fail("input {} was changed", i);
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    for (const std::string& reference : references) {
      within(fmt::format("output {} against {}", i, reference), [&] {
        const Array expected = array(reference, i);
        const DLTensor &a = outputs[i], &b = *expected.tensor();
        if (!std::equal(a.shape, a.shape + a.ndim, b.shape, b.shape + b.ndim))
          fail("it has another shape");
        const double error = error_of(memories[inputs.size() + i].read(), dtype_of(a), expected);
        fmt::print("output {} against {}: {:.2g}\n", i, reference, error);
        if (!(error <= tolerance)) fail("the error is {:.2g} of the largest value", error);
      });
    }
  }
}

}  // namespace
}  // namespace halyard::internal

int main(int argc, char** argv) {
  try {
    if (argc < 4) halyard::internal::fail("usage: check_model DIR TOLERANCE REFERENCE...");
    halyard::internal::check(argv[1], halyard::internal::parse_real("the tolerance", argv[2]),
                             {argv + 3, argv + argc});
    return 0;
  } catch (const std::exception& e) {
    return fprintf(stderr, "%s\n", e.what()), 1;
  }
}
