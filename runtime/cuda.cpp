// CUDA, through the driver's API. Only loading and packing allocate, copy or wait, so a call
// whose module is loaded can be captured in a graph.
#include "runtime/modules.h"

namespace halyard::runtime {
namespace {
namespace cuda {

// From cuda.h, which building a library does not need.
constexpr int kOutOfMemory = 2, kInvalidContext = 201, kInvalidHandle = 400, kNotFound = 500;
constexpr int kMajor = 75, kMinor = 76, kMostSharedBytes = 97, kMostDynamicSharedBytes = 8;
constexpr int kMemoryType = 2, kDevicePointer = 3;
constexpr unsigned kDeviceMemory = 2;
constexpr int kErrorLog = 5, kErrorLogSize = 6;

struct Api {
  Import<int(unsigned)> init;
  Import<int(int, const char**)> error_name;
  Import<int(void**)> current_context, pop_context;
  Import<int(void*)> push_context, unload_module, deallocate, wait;
  Import<int(void**, size_t)> allocate;
  Import<int(void*, const void*, size_t, void*)> upload, download;
  Import<int(void*, void**)> stream_context;
  Import<int(void*, int*)> is_capturing;
  Import<int(void*, uint64_t*)> context_id;  // from CUDA 12
  Import<int(void*, int, uint64_t)> pointer_attribute;
  Import<int(void**, const void*, unsigned, int*, void**)> load_module;
  Import<int(void**, void*, const char*)> function;
  Import<int(void*, int, int)> set_function_attribute;
  Import<int(int*)> current_device;
  Import<int(int*, int, int)> device_attribute;
  Import<int(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*,
             void**, void**)>
      launch;
  bool found;
  int initialized;
} api;

constinit Modules modules;

void load_driver() {
  void* library = os::open_driver(Backend::cuda);
  api.found = library != nullptr && api.init.find(library, "cuInit") &&
              api.error_name.find(library, "cuGetErrorName") &&
              api.current_context.find(library, "cuCtxGetCurrent") &&
              api.push_context.find(library, "cuCtxPushCurrent_v2") &&
              api.pop_context.find(library, "cuCtxPopCurrent_v2") &&
              api.stream_context.find(library, "cuStreamGetCtx") &&
              api.is_capturing.find(library, "cuStreamIsCapturing") &&
              api.pointer_attribute.find(library, "cuPointerGetAttribute") &&
              api.load_module.find(library, "cuModuleLoadDataEx") &&
              api.unload_module.find(library, "cuModuleUnload") &&
              api.function.find(library, "cuModuleGetFunction") &&
              api.set_function_attribute.find(library, "cuFuncSetAttribute") &&
              api.current_device.find(library, "cuCtxGetDevice") &&
              api.device_attribute.find(library, "cuDeviceGetAttribute") &&
              api.launch.find(library, "cuLaunchKernel") &&
              api.allocate.find(library, "cuMemAlloc_v2") &&
              api.deallocate.find(library, "cuMemFree_v2") &&
              api.upload.find(library, "cuMemcpyHtoDAsync_v2") &&
              api.download.find(library, "cuMemcpyDtoHAsync_v2") &&
              api.wait.find(library, "cuStreamSynchronize");
  if (!api.found) return;
  api.context_id.find(library, "cuCtxGetId");
  api.initialized = api.init(0);
}

const char* name_of(int error) {
  const char* name = nullptr;
  return api.error_name(error, &name) == 0 ? name : "an unknown error";
}

class Stream final : public Gpu {
 public:
  explicit Stream(const Job& job) : subject_(job.subject), stream_(job.context.cuda_stream) {}
  ~Stream() {
    void* popped = nullptr;
    if (pushed_) api.pop_context(&popped);
  }
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  // Makes the stream's context current, until this is destroyed.
  halyard_status enter() {
    void *current = nullptr, *wanted = nullptr;
    HALYARD_TRY(check("cuCtxGetCurrent", api.current_context(&current)));
    const int error = api.stream_context(stream_, &wanted);
    if (error == kInvalidContext && current == nullptr) {
      return Message(subject_)
          .add(
              "this thread has no current CUDA context: make one current, or set "
              "context.cuda_stream")
          .invalid();
    }
    HALYARD_TRY(check("cuStreamGetCtx", error));
    if (wanted != current) {
      HALYARD_TRY(check("cuCtxPushCurrent", api.push_context(wanted)));
      pushed_ = true;
    }
    // A new context may have the handle of one that was destroyed, but not its id.
    owner_ = {reinterpret_cast<uintptr_t>(wanted), 0};
    if (api.context_id.function == nullptr) return HALYARD_OK;
    return check("cuCtxGetId", api.context_id(wanted, &owner_[1]));
  }

  halyard_status locate(const Range& range, uintptr_t&) override {
    const uint64_t first = reinterpret_cast<uintptr_t>(range.data) + range.begin;
    const auto refuse = [&](const char* why) {
      return Message(subject_).add("%s %s", range.name, why).invalid();
    };
    if (!is_device_memory(first))
      return is_for_graph(first) ? HALYARD_OK : refuse("is not CUDA memory");
    uint64_t reached = 0;
    if (api.pointer_attribute(&reached, kDevicePointer, first) != 0 || reached != first)
      return refuse("is CUDA memory that the stream's context cannot reach");
    const uint64_t last = first + range.bytes - 1;
    return is_device_memory(last) || is_for_graph(last) ? HALYARD_OK
                                                        : refuse("ends outside CUDA memory");
  }

  bool can_run(Program) override { return true; }

  halyard_status load(Program program) override {
    HALYARD_TRY(modules.find(subject_, owner_, program, module_));
    const Lock lock(module_->mutex);
    return module_->handle != nullptr ? HALYARD_OK : compile();
  }

  Card card() override {
    const Lock lock(module_->mutex);
    return module_->card;
  }

  halyard_status launch(const Launch& launch) override {
    std::array<void*, kMaxGpuArguments> pointers;
    for (int i = 0; launch.sizes[i] != '\0'; ++i) pointers[i] = &launch.arguments[i];
    const auto attempt = [&](void* entry) {
      return api.launch(entry, launch.blocks, 1, 1, launch.threads, 1, 1, launch.shared_bytes,
                        stream_, pointers.data(), nullptr);
    };
    void* entry = find_entry(launch.entry);
    int error = attempt(entry);
    // Without ids, only this shows that the context was reset, and took our module with it.
    if (error == kInvalidHandle && api.context_id.function == nullptr) {
      const Lock lock(module_->mutex);
      if (module_->entries[launch.entry] == entry) HALYARD_TRY(compile());
      error = attempt(module_->entries[launch.entry]);
    }
    return check("cuLaunchKernel", error);
  }

  void release() override {
    modules.remove(owner_, [](Module& module) {
      if (module.handle != nullptr) api.unload_module(module.handle);
    });
  }

  halyard_status allocate(size_t bytes, void*& memory) override {
    const int error = api.allocate(&memory, bytes);
    const halyard_status status = check("cuMemAlloc", error);
    return error == kOutOfMemory ? HALYARD_NO_MEMORY : status;
  }

  void deallocate(void* memory) override {
    api.wait(stream_);
    api.deallocate(memory);
  }

  halyard_status upload(void* memory, size_t offset, const void* data, size_t bytes) override {
    HALYARD_TRY(check("cuMemcpyHtoDAsync",
                      api.upload(static_cast<char*>(memory) + offset, data, bytes, stream_)));
    return check("cuStreamSynchronize", api.wait(stream_));
  }

  halyard_status download(void* data, void* memory, size_t offset, size_t bytes) override {
    HALYARD_TRY(check("cuMemcpyDtoHAsync",
                      api.download(data, static_cast<char*>(memory) + offset, bytes, stream_)));
    return check("cuStreamSynchronize", api.wait(stream_));
  }

 private:
  halyard_status check(const char* function, int error) const {
    if (error == 0) return HALYARD_OK;
    return Message(subject_).add("%s failed with %s", function, name_of(error)).device_failed();
  }

  static bool is_device_memory(uint64_t address) {
    unsigned type = 0;
    return api.pointer_attribute(&type, kMemoryType, address) == 0 && type == kDeviceMemory;
  }

  // What is allocated during a capture is mapped only when the graph runs, so the driver may not
  // know it yet. Unlike a host pointer, it cannot be read from here.
  bool is_for_graph(uint64_t address) const {
    int capturing = 0;
    if (api.is_capturing(stream_, &capturing) != 0 || capturing == 0) return false;
    return !os::is_readable(std::bit_cast<void*>(address));
  }

  void* find_entry(int index) const {
    const Lock lock(module_->mutex);
    return module_->entries[index];
  }

  halyard_status find_card(Card& card) const {
    int device = 0, major = 0, minor = 0;
    HALYARD_TRY(check("cuCtxGetDevice", api.current_device(&device)));
    for (const auto& [attribute, value] : {std::pair(kMajor, &major), std::pair(kMinor, &minor),
                                           std::pair(kMostSharedBytes, &card.shared_bytes)})
      HALYARD_TRY(check("cuDeviceGetAttribute", api.device_attribute(value, attribute, device)));
    card.capability = (10 * major) + minor;
    if (card.capability >= kOldestCard) return HALYARD_OK;
    return Message(subject_)
        .add("this GPU has compute capability %d.%d, and kernels need 7.5 or more", major, minor)
        .unsupported();
  }

  halyard_status compile() {
    Card& card = module_->card;
    HALYARD_TRY(find_card(card));
    const char* older = other_source(module_->program);
    // That source lacks the entries which such a card cannot run.
    const bool is_older = card.capability < 80 && *older != '\0';

    std::array<char, 320> log{};
    std::array options = {kErrorLog, kErrorLogSize};
    std::array<void*, 2> values = {log.data(), std::bit_cast<void*>(log.size() - 1)};
    void* handle = module_->handle = nullptr;
    int error = api.load_module(&handle, is_older ? older : module_->program, 2, options.data(),
                                values.data());
    // The driver may put off loading an entry until it is asked for.
    void** entry = module_->entries.data();
    for (auto name = next_name(module_->program); error == 0 && *name != '\0';
         name = next_name(name), ++entry) {
      error = api.function(entry, handle, name);
      if (error == 0) {
        error = api.set_function_attribute(*entry, kMostDynamicSharedBytes, card.shared_bytes);
      } else if (error == kNotFound && is_older) {
        error = 0;
      }
    }
    if (error == 0) {
      module_->handle = handle;
      return HALYARD_OK;
    }
    if (handle != nullptr) api.unload_module(handle);
    return Message(subject_)
        .add("loading a kernel failed with %s %s", name_of(error), log.data())
        .device_failed();
  }

  const char* subject_;
  void* stream_;
  bool pushed_ = false;
  Owner owner_{};
  Module* module_ = nullptr;
};

}  // namespace cuda
}  // namespace

halyard_status cuda_driver(const Job& job) {
  static constinit Once once;
  once.run(cuda::load_driver);
  if (!cuda::api.found)
    return Message(job.subject)
        .add("there is no CUDA driver (%s)", os::driver_name(Backend::cuda))
        .unsupported();
  if (cuda::api.initialized != 0) {
    return Message(job.subject)
        .add("the CUDA driver does not start: %s", cuda::name_of(cuda::api.initialized))
        .unsupported();
  }
  cuda::Stream stream(job);
  HALYARD_TRY(stream.enter());
  return job.run(stream, job.closure);
}

}  // namespace halyard::runtime
