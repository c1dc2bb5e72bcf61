#include "generators/internal/measure/rig.h"

#include <unistd.h>

#include <cstring>

#include "base/text.h"
#include "generators/internal/measure/data.h"
#include "runtime/resources.h"

namespace halyard::internal {

using runtime::Backend;
using runtime::Role;

Rig::Rig(const Problem& problem, const Machine& machine, const std::vector<KernelFile>& kernels)
    : problem_(problem), arguments_(problem), call_(arguments_.describe()) {
  const double memory = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * getpagesize();
  if (problem.bytes() > memory / 2)
    fail("its tensors take {:.0f} GB, over half of this machine's memory", problem.bytes() / 1e9);
  if (machine.backend != Backend::cpu) {
    device_ = Device::open(machine.backend);
    context_ = device_->context;
  }
  context_.threads = machine.threads;
  for (size_t t = 0; t < problem.tensors.size(); ++t) {
    tensors_.push_back(problem.tensors[t] ? allocate(problem.tensors[t]->bytes()) : Memory{});
    arguments_.tensors[t].data = tensors_[t].address();
    arguments_.tensors[t].device.device_type = info(machine.backend).device_type;
  }

  size_t most = 0;
  for (const KernelFile& file : kernels) {
    const runtime::GpuKernel loaded = file.load(machine.backend);
    runtime::Variant& variant = variants_.emplace_back(runtime::Variant{call_.key, {}, {}});
    size_t need = 0;
    if (device_) {
      variant.key &= ~runtime::kStridedKey;
      variant.gpus[static_cast<int>(machine.backend) - 1] = loaded;
      require_ok(gpu_workspace(call_, loaded.kernel, need));
    } else {
      variant.kernels[static_cast<int>(machine.isa)] = loaded.kernel;
      require_ok(cpu_workspace(call_, loaded.kernel, context_, need, runtime::Strides::given));
    }
    most = std::max(most, need);
  }
  workspace_ = allocate(most);
  context_.workspace = workspace_.address();
  context_.workspace_size = most;
  reset();
  if (!problem.packed) return;
  const DLTensor* const* given = arguments_.in_order.data();
  size_t bytes = 0;
  require_ok(query_packed_size(with(0), given, &bytes, arguments_.params.data()));
  packed_ = allocate(bytes);
  require_ok(pack(with(0), &context_, given, packed_.address(), bytes, arguments_.params.data()));
  arguments_.set_packed(packed_.address());
}

Rig::Memory Rig::allocate(size_t bytes) const {
  constexpr size_t kLine = 64;
  Memory memory{
      bytes,
      {static_cast<char*>(std::aligned_alloc(kLine, (bytes / kLine * kLine) + kLine)), std::free},
      device_ ? device_->allocate(bytes) : nullptr};
  if (!memory.host) fail("not enough memory for {} bytes", bytes);
  return memory;
}

void Rig::upload(const Memory& memory) const {
  if (memory.device) device_->upload(memory.address(), 0, memory.host.get(), memory.bytes);
}

runtime::Operator Rig::with(size_t kernel) const {
  return {{&problem_.signature, 1}, {&variants_[kernel], 1}};
}

void Rig::reset() {
  for (int t = 0; t < std::ssize(tensors_); ++t) {
    fill(call_, t, tensors_[t].span());
    upload(tensors_[t]);
  }
  std::ranges::fill(workspace_.span(), kPoison);
  upload(workspace_);
}

void Rig::restore() {
  for (const int t : problem_.signature.stores) {
    if (problem_.signature.tensors[t].role != Role::inout) continue;
    fill(call_, t, tensors_[t].span());
    upload(tensors_[t]);
  }
}

void Rig::call(size_t kernel, int64_t times) {
  const runtime::Operator op = with(kernel);
  while (times-- > 0)
    require_ok(invoke(op, &context_, arguments_.in_order.data(), arguments_.params.data()));
  if (device_) device_->wait();
}

std::span<const char> Rig::contents(int tensor) {
  const Memory& memory = tensors_[tensor];
  if (memory.device) device_->download(memory.host.get(), memory.address(), 0, memory.bytes);
  return memory.span();
}

bool Rig::is_intact(int tensor) {
  std::vector<char> first(tensors_[tensor].bytes);
  fill(call_, tensor, first);
  return first.empty() || std::memcmp(first.data(), contents(tensor).data(), first.size()) == 0;
}

}  // namespace halyard::internal
