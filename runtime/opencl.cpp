// OpenCL 1.2. A kernel takes each tensor's whole buffer and an offset, since a sub-buffer can only
// start at the device's base alignment.
#include <cinttypes>
#include <string_view>

#include "runtime/modules.h"

namespace halyard::runtime {
namespace {
namespace opencl {

// From CL/cl.h, which building a library does not need.
constexpr unsigned kDeviceDoubles = 0x1032, kBuildLog = 0x1183;
constexpr unsigned kQueueContext = 0x1090, kQueueDevice = 0x1091, kQueueProperties = 0x1093;
constexpr unsigned kMemType = 0x1100, kMemFlags = 0x1101, kMemSize = 0x1102,
                   kMemHostPointer = 0x1103;
constexpr unsigned kMemContext = 0x1106, kMemParent = 0x1107, kMemOffset = 0x1108;
constexpr uint32_t kBuffer = 0x10f0;
constexpr uint64_t kOutOfOrder = 1, kReadWrite = 1, kWriteOnly = 2, kReadOnly = 4;

using Query = Import<int(void*, unsigned, size_t, void*, size_t*)>;

struct Api {
  Query queue_info, device_info, memory_info;
  Import<void*(void*, unsigned, const char**, const size_t*, int*)> create_program;
  Import<int(void*, unsigned, void**, const char*, void*, void*)> build_program;
  Import<int(void*, void*, unsigned, size_t, void*, size_t*)> build_info;
  Import<void*(void*, const char*, int*)> create_kernel;
  Import<int(void*, unsigned, size_t, const void*)> set_argument;
  Import<int(void*, void*, unsigned, const size_t*, const size_t*, const size_t*, unsigned, void*,
             void*)>
      enqueue;
  Import<int(void*, unsigned, void*, void*)> barrier;
  Import<void*(void*, uint64_t, size_t, void*, int*)> create_buffer;
  Import<int(void*, void*, unsigned, size_t, size_t, const void*, unsigned, void*, void*)>
      write_buffer, read_buffer;
  Import<int(void*)> release_program, release_kernel, release_buffer, finish;
  bool found;
} api;

constinit Modules modules;

void load_driver() {
  void* library = os::open_driver(Backend::opencl);
  api.found = library != nullptr && api.queue_info.find(library, "clGetCommandQueueInfo") &&
              api.device_info.find(library, "clGetDeviceInfo") &&
              api.memory_info.find(library, "clGetMemObjectInfo") &&
              api.create_program.find(library, "clCreateProgramWithSource") &&
              api.build_program.find(library, "clBuildProgram") &&
              api.build_info.find(library, "clGetProgramBuildInfo") &&
              api.create_kernel.find(library, "clCreateKernel") &&
              api.set_argument.find(library, "clSetKernelArg") &&
              api.enqueue.find(library, "clEnqueueNDRangeKernel") &&
              api.barrier.find(library, "clEnqueueBarrierWithWaitList") &&
              api.create_buffer.find(library, "clCreateBuffer") &&
              api.write_buffer.find(library, "clEnqueueWriteBuffer") &&
              api.read_buffer.find(library, "clEnqueueReadBuffer") &&
              api.finish.find(library, "clFinish") &&
              api.release_buffer.find(library, "clReleaseMemObject") &&
              api.release_program.find(library, "clReleaseProgram") &&
              api.release_kernel.find(library, "clReleaseKernel");
}

// Zero if the query fails.
template <class T>
T ask(const Query& query, void* object, unsigned name) {
  T value{};
  return query(object, name, sizeof value, static_cast<void*>(&value), nullptr) == 0 ? value : T{};
}

void unload(Module& module) {
  for (void* entry : module.entries) {
    if (entry != nullptr) api.release_kernel(entry);
  }
  if (module.handle != nullptr) api.release_program(module.handle);
  module.entries = {};
  module.handle = nullptr;
}

class Queue final : public Gpu {
 public:
  explicit Queue(const Job& job)
      : subject_(job.subject),
        queue_(job.context.opencl_queue),
        context_(ask<void*>(api.queue_info, queue_, kQueueContext)),
        device_(ask<void*>(api.queue_info, queue_, kQueueDevice)) {}

  bool valid() const { return context_ != nullptr; }

  halyard_status locate(const Range& range, uintptr_t& origin) override {
    const auto refuse = [&](const char* why) {
      return Message(subject_).add("%s %s", range.name, why).invalid();
    };
    if (ask<uint32_t>(api.memory_info, range.data, kMemType) != kBuffer)
      return refuse("is not an OpenCL buffer");
    if (ask<void*>(api.memory_info, range.data, kMemContext) != context_)
      return refuse("belongs to another OpenCL context than the queue");
    const auto flags = ask<uint64_t>(api.memory_info, range.data, kMemFlags);
    if (range.written && (flags & kReadOnly) != 0) return refuse("is in a read-only buffer");
    if (range.read && (flags & kWriteOnly) != 0) return refuse("is in a write-only buffer");
    if (ask<uintptr_t>(api.memory_info, range.data, kMemHostPointer) % kGpuAlignment != 0)
      return refuse("is in a buffer whose host pointer is not aligned to 16 bytes");
    const auto size = ask<size_t>(api.memory_info, range.data, kMemSize);
    if (range.begin > size || range.bytes > size - range.begin) {
      return Message(subject_)
          .add("%s spans %" PRIu64 " bytes from byte %" PRId64 " of a buffer that has %zu",
               range.name, range.bytes, static_cast<int64_t>(range.begin), size)
          .invalid();
    }
    // Sub-buffers of one buffer share its address.
    const Region region = region_of(range.data);
    uintptr_t first = count_;
    for (size_t i = count_; i-- > 0;) {
      const Located& other = located_[i];
      if ((range.written || other.written) && region.aliases(other.region))
        return Message(subject_).add(kAliasedBuffers, range.name, other.name).invalid();
      if (other.region.root == region.root) first = i;
    }
    if (count_ < located_.size()) located_[count_++] = {region, range.name, range.written};
    origin = ((first + 1) << 56) + region.begin;
    return HALYARD_OK;
  }

  bool can_run(Program program) override { return *source_of(program) != '\0'; }

  halyard_status load(Program program) override {
    HALYARD_TRY(modules.find(subject_, owner(), program, module_));
    const Lock lock(module_->mutex);
    if (module_->handle != nullptr) return HALYARD_OK;
    const halyard_status status = compile();
    if (status != HALYARD_OK) unload(*module_);
    return status;
  }

  halyard_status launch(const Launch& launch) override {
    if (launched_) HALYARD_TRY(keep_order());
    launched_ = true;

    // A kernel holds its arguments until it is enqueued.
    const Lock lock(module_->mutex);
    void* kernel = module_->entries[launch.entry];
    unsigned i = 0;
    for (; launch.sizes[i] != '\0'; ++i) {
      HALYARD_TRY(check("clSetKernelArg",
                        api.set_argument(kernel, i, launch.sizes[i] - '0', &launch.arguments[i])));
    }
    // The last is local memory, which may not be empty.
    const size_t local_bytes = launch.shared_bytes > 0 ? launch.shared_bytes : 1;
    HALYARD_TRY(check("clSetKernelArg", api.set_argument(kernel, i, local_bytes, nullptr)));
    const size_t local = launch.threads, global = local * launch.blocks;
    return check("clEnqueueNDRangeKernel",
                 api.enqueue(queue_, kernel, 1, nullptr, &global, &local, 0, nullptr, nullptr));
  }

  void release() override { modules.remove(owner(), unload); }

  halyard_status allocate(size_t bytes, void*& memory) override {
    int error = 0;
    memory = api.create_buffer(context_, kReadWrite, bytes, nullptr, &error);
    return check("clCreateBuffer", error);
  }

  void deallocate(void* memory) override { api.release_buffer(memory); }

  halyard_status upload(void* memory, size_t offset, const void* data, size_t bytes) override {
    HALYARD_TRY(check("clEnqueueWriteBuffer", api.write_buffer(queue_, memory, 1, offset, bytes,
                                                               data, 0, nullptr, nullptr)));
    return check("clFinish", api.finish(queue_));
  }

  halyard_status download(void* data, void* memory, size_t offset, size_t bytes) override {
    HALYARD_TRY(keep_order());
    return check("clEnqueueReadBuffer",
                 api.read_buffer(queue_, memory, 1, offset, bytes, data, 0, nullptr, nullptr));
  }

  halyard_status keep_order() override {
    if ((ask<uint64_t>(api.queue_info, queue_, kQueueProperties) & kOutOfOrder) == 0)
      return HALYARD_OK;
    return check("clEnqueueBarrierWithWaitList", api.barrier(queue_, 0, nullptr, nullptr));
  }

  Region region_of(void* memory) override {
    void* parent = ask<void*>(api.memory_info, memory, kMemParent);
    const auto offset = ask<size_t>(api.memory_info, memory, kMemOffset);
    return {memory, parent != nullptr ? parent : memory, offset,
            offset + ask<size_t>(api.memory_info, memory, kMemSize)};
  }

 private:
  // A loaded program keeps its context alive, so no other can come to have this handle.
  Owner owner() const {
    return {reinterpret_cast<uintptr_t>(context_), reinterpret_cast<uintptr_t>(device_)};
  }

  halyard_status check(const char* function, int error) const {
    if (error == 0) return HALYARD_OK;
    return Message(subject_).add("%s failed with error %d", function, error).device_failed();
  }

  const char* source_of(Program program) const {
    constexpr std::string_view kDoubles = "#pragma OPENCL EXTENSION cl_khr_fp64";
    const bool suits = strncmp(program, kDoubles.data(), kDoubles.size()) != 0 ||
                       ask<uint64_t>(api.device_info, device_, kDeviceDoubles) != 0;
    return suits ? program : other_source(program);
  }

  halyard_status compile() {
    int error = 0;
    const char* source = source_of(module_->program);
    module_->handle = api.create_program(context_, 1, &source, nullptr, &error);
    HALYARD_TRY(check("clCreateProgramWithSource", error));
    error = api.build_program(module_->handle, 1, &device_, "-w", nullptr, nullptr);
    if (error != 0) {
      std::array<char, 8192> log{};
      api.build_info(module_->handle, device_, kBuildLog, log.size() - 1, log.data(), nullptr);
      return Message(subject_)
          .add("clBuildProgram failed with error %d %s", error, log.data())
          .device_failed();
    }
    void** entry = module_->entries.data();
    for (auto name = next_name(module_->program); error == 0 && *name != '\0';
         name = next_name(name))
      *entry++ = api.create_kernel(module_->handle, name, &error);
    return check("clCreateKernel", error);
  }

  const char* subject_;
  void *queue_, *context_, *device_;
  // The tensors of this call, and its workspace.
  struct Located {
    Region region;
    const char* name;
    bool written;
  };
  std::array<Located, kMaxTensors + 1> located_;
  size_t count_ = 0;
  Module* module_ = nullptr;
  bool launched_ = false;
};

}  // namespace opencl
}  // namespace

halyard_status opencl_driver(const Job& job) {
  static constinit Once once;
  once.run(opencl::load_driver);
  if (!opencl::api.found)
    return Message(job.subject)
        .add("there is no OpenCL driver (%s)", os::driver_name(Backend::opencl))
        .unsupported();
  if (job.context.opencl_queue == nullptr)
    return Message(job.subject).add("context.opencl_queue is not set").invalid();
  opencl::Queue queue(job);
  if (!queue.valid())
    return Message(job.subject).add("context.opencl_queue is not a command queue").invalid();
  return job.run(queue, job.closure);
}

}  // namespace halyard::runtime
