#include "tests/support/gpu.h"

namespace halyard::test {

Device& device_of(Backend gpu) {
  // Never closed, since a driver may be gone by the time that statics are destroyed.
  static auto& devices = *new std::map<Backend, std::shared_ptr<Device>>;
  // PoCL would compile a kernel again for each size of block.
  if (getenv("POCL_WORK_GROUP_SPECIALIZATION") == nullptr)
    putenv(const_cast<char*>("POCL_WORK_GROUP_SPECIALIZATION=0"));
  if (!devices.contains(gpu)) devices.emplace(gpu, Device::open(gpu));
  return *devices.at(gpu);
}

std::string missing(Backend backend) {
  try {
    if (backend != Backend::cpu) device_of(backend);
    return "";
  } catch (const std::exception& e) {
    // Where the driver is known to be there, failing to open it is a fault.
    const char* needed = getenv("HALYARD_TEST_NEEDS");
    if (needed != nullptr &&
        std::string_view(needed).find(info(backend).name) != std::string_view::npos)
      throw;
    return e.what();
  }
}

Resident::Resident(Device& device, const StoredTensors& tensors) : device_(device) {
  for (const auto& [name, stored] : tensors) {
    if (!originals_.emplace(stored, stored->tensor.data).second) continue;
    std::shared_ptr<void>& copy = copies_[&stored->pages()];
    if (!copy) copy = device.allocate(stored->pages().size());
    stored->tensor.data = copy.get();
    stored->tensor.device = {info(device.backend).device_type, 0};
  }
  upload();
}

Resident::~Resident() {
  for (const auto& [stored, data] : originals_) {
    stored->tensor.data = data;
    stored->tensor.device = {kDLCPU, 0};
  }
}

void Resident::upload() const {
  for (const auto& [pages, copy] : copies_)
    device_.upload(copy.get(), 0, pages->begin(), pages->size());
}

void Resident::download() const {
  for (const auto& [pages, copy] : copies_)
    device_.download(pages->begin(), copy.get(), 0, pages->size());
}

halyard_context Resident::context(size_t workspace_bytes) {
  halyard_context context = device_.context;
  workspace_ = workspace_bytes > 0 ? device_.allocate(workspace_bytes) : nullptr;
  context.workspace = workspace_.get();
  context.workspace_size = workspace_bytes;
  return context;
}

}  // namespace halyard::test
