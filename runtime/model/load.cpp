// Loading a model: its weights as this machine reads them, and the plan of its workspace.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cinttypes>
#include <cstdlib>
#include <cstring>

#include "runtime/model/checksum.h"
#include "runtime/model/model.h"

namespace halyard::runtime {
namespace {

constexpr int64_t kUnused = -1;

int64_t aligned(const ModelTable& table, int64_t bytes) {
  const int64_t unit = table.backend == Backend::cpu ? kScratchAlignment : 256;
  return (bytes + unit - 1) / unit * unit;
}

halyard_status no_memory(const ModelTable& table, size_t bytes) {
  Message(table.name).add("could not allocate %zu bytes", bytes);
  return HALYARD_NO_MEMORY;
}

template <class T>
halyard_status allocate_zeros(const ModelTable& table, size_t count, T*& memory) {
  memory = static_cast<T*>(calloc(count + 1, sizeof(T)));
  return memory != nullptr ? HALYARD_OK : no_memory(table, count * sizeof(T));
}

// The library knows its file byte for byte up to the first weight, and so needs no parser.
class WeightFile {
 public:
  WeightFile(const ModelTable& table, const char* path) : table_(table), path_(path) {}
  ~WeightFile() {
    if (fd_ >= 0) close(fd_);
    free(copy_);
  }
  WeightFile(const WeightFile&) = delete;
  WeightFile& operator=(const WeightFile&) = delete;

  halyard_status check() {
    struct stat status{};
    fd_ = open(path_, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd_ < 0 || fstat(fd_, &status) != 0) return cannot_read();
    if (!S_ISREG(status.st_mode)) return error().add(" is not a file").invalid();
    const int64_t known = std::min<int64_t>(std::ssize(table_.file_header), status.st_size);
    HALYARD_TRY(allocate_zeros(table_, known, copy_));
    HALYARD_TRY(read_bytes(0, known, copy_));
    if (std::memcmp(copy_, table_.file_header.data(), known) != 0)
      return error()
          .add(" is not the file of weights that was written with this library")
          .invalid();
    if (status.st_size == table_.file_bytes) return HALYARD_OK;
    return error()
        .add(" has %" PRId64 " bytes, expected %" PRId64, int64_t{status.st_size},
             table_.file_bytes)
        .invalid();
  }

  halyard_status read(const Buffer& weight, char* to) {
    HALYARD_TRY(read_bytes(weight.place, weight.bytes, to));
    if (checksum({to, static_cast<size_t>(weight.bytes)}) == weight.checksum) return HALYARD_OK;
    return error()
        .add(" is damaged: its bytes %" PRId64 " to %" PRId64 " are not those that were written",
             weight.place, weight.place + weight.bytes)
        .invalid();
  }

  // Into memory that lasts until the next call.
  halyard_status view(const Buffer& weight, void*& data) {
    free(copy_);
    HALYARD_TRY(allocate_zeros(table_, weight.bytes, copy_));
    data = copy_;
    return read(weight, copy_);
  }

 private:
  halyard_status read_bytes(int64_t offset, int64_t bytes, char* to) {
    for (int64_t done = 0; done < bytes;) {
      const ssize_t count = pread(fd_, to + done, bytes - done, offset + done);
      if (count == 0) return error().add(" was cut short while it was read").invalid();
      if (count < 0 && errno != EINTR) return cannot_read();
      done += std::max<ssize_t>(count, 0);
    }
    return HALYARD_OK;
  }

  Message error() const { return Message(table_.name).add("%.300s", path_); }
  halyard_status cannot_read() const {
    const char* why = strerror(errno);
    return error().add(" cannot be read: %s", why).invalid();
  }

  const ModelTable& table_;
  const char* path_;
  int fd_ = -1;
  char* copy_ = nullptr;
};

class Loader {
 public:
  Loader(Model& model, const halyard_context& context, Gpu* gpu, WeightFile& file)
      : model_(model), table_(*model.table), context_(context), gpu_(gpu), file_(file) {}

  halyard_status load() {
    const size_t buffers = table_.buffers.size(), steps = table_.steps.size();
    HALYARD_TRY(allocate_zeros(table_, buffers + steps, model_.allocations));
    HALYARD_TRY(allocate_zeros(table_, steps, model_.packed));
    if (table_.open_vendor != nullptr) HALYARD_TRY(table_.open_vendor(model_.vendor));
    HALYARD_TRY(each_step(&Loader::ask_scratch));
    HALYARD_TRY(
        plan_workspace(table_, {model_.allocations, buffers + steps}, model_.workspace_bytes));

    for (size_t b = 0; b < buffers; ++b) {
      if (table_.buffers[b].home == Buffer::Home::weights) model_.allocations[b].offset = kUnused;
    }
    HALYARD_TRY(each_step(&Loader::reserve_weights));
    HALYARD_TRY(allocate_weights());
    for (size_t b = 0; b < buffers; ++b) {
      if (table_.buffers[b].home == Buffer::Home::weights &&
          model_.allocations[b].offset != kUnused)
        HALYARD_TRY(copy_weight(table_.buffers[b], model_.allocations[b].offset));
    }
    HALYARD_TRY(each_step(&Loader::pack_weight));
    return gpu_ != nullptr ? load_programs(table_.operators, *gpu_, table_.backend) : HALYARD_OK;
  }

 private:
  halyard_status each_step(halyard_status (Loader::*f)(int, const Step&, StepArguments&)) {
    for (int s = 0; const Step& step : table_.steps) {
      StepArguments arguments(table_.backend, step);
      HALYARD_TRY(blame(table_, step, (this->*f)(s++, step, arguments)));
    }
    return HALYARD_OK;
  }

  halyard_status ask_scratch(int s, const Step& step, StepArguments& a) {
    size_t bytes = 0;
    if (step.offloaded) {
      Call call(a.signature);
      HALYARD_TRY(describe(call, a.in_order.data(), a.params.data(), Outputs::given));
      HALYARD_TRY(model_.vendor->prepare(s, call, bytes));
    } else {
      HALYARD_TRY(query_scratch(*step.op, context_, a.in_order.data(), bytes, a.params.data()));
    }
    model_.allocations[table_.buffers.size() + s].bytes = static_cast<int64_t>(bytes);
    return HALYARD_OK;
  }

  int64_t reserve(int64_t bytes) {
    model_.weight_bytes += aligned(table_, bytes);
    return static_cast<int64_t>(model_.weight_bytes) - aligned(table_, bytes);
  }

  // A weight that is only ever read packed is not kept as it was.
  halyard_status reserve_weights(int s, const Step& step, StepArguments& a) {
    for (const Operand& operand : step.operands) {
      const Buffer& buffer = table_.buffers[operand.buffer];
      int64_t& offset = model_.allocations[operand.buffer].offset;
      if (a.packs(operand)) {
        size_t bytes = 0;
        HALYARD_TRY(query_packed_size(*step.op, a.in_order.data(), &bytes, a.params.data()));
        model_.packed[s] = reserve(static_cast<int64_t>(bytes));
      } else if (buffer.home == Buffer::Home::weights && offset == kUnused) {
        offset = reserve(buffer.bytes);
      }
    }
    return HALYARD_OK;
  }

  halyard_status allocate_weights() {
    const size_t bytes = model_.weight_bytes;
    if (bytes == 0) return HALYARD_OK;
    if (gpu_ != nullptr) return gpu_->allocate(bytes, model_.weights);
    void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return no_memory(table_, bytes);
    // Every run reads them all.
    madvise(memory, bytes, MADV_HUGEPAGE);
    model_.weights = memory;
    return HALYARD_OK;
  }

  halyard_status copy_weight(const Buffer& buffer, int64_t offset) {
    if (buffer.bytes == 0) return HALYARD_OK;
    if (gpu_ == nullptr) return file_.read(buffer, static_cast<char*>(model_.weights) + offset);
    void* data = nullptr;
    HALYARD_TRY(file_.view(buffer, data));
    return gpu_->upload(model_.weights, offset, data, buffer.bytes);
  }

  halyard_status pack_weight(int s, const Step& step, StepArguments& a) {
    for (size_t i = 0; i < step.operands.size(); ++i) {
      if (!a.packs(step.operands[i])) continue;
      const Buffer& buffer = table_.buffers[step.operands[i].buffer];
      HALYARD_TRY(file_.view(buffer, a.tensors[i].data));
      return pack(*step.op, &context_, a.in_order.data(),
                  static_cast<char*>(model_.weights) + model_.packed[s],
                  model_.weight_bytes - model_.packed[s], a.params.data());
    }
    return HALYARD_OK;
  }

  Model& model_;
  const ModelTable& table_;
  const halyard_context& context_;
  Gpu* gpu_;
  WeightFile& file_;
};

void destroy(Model* model, Gpu* gpu) {
  if (model->vendor != nullptr) model->vendor->destroy();
  if (model->weights != nullptr && gpu != nullptr) gpu->deallocate(model->weights);
  if (model->weights != nullptr && gpu == nullptr) munmap(model->weights, model->weight_bytes);
  free(model->allocations);
  free(model->packed);
  free(model);
}

}  // namespace

halyard_status plan_workspace(const ModelTable& table, std::span<Allocation> allocations,
                              size_t& bytes) {
  for (size_t b = 0; b < table.buffers.size(); ++b) {
    const Buffer& buffer = table.buffers[b];
    allocations[b] = {INT32_MAX, -1, buffer.home == Buffer::Home::workspace ? buffer.bytes : 0,
                      false, 0};
  }
  for (int32_t s = 0; s < std::ssize(table.steps); ++s) {
    Allocation& scratch = allocations[table.buffers.size() + s];
    // An OpenCL workspace is a buffer, with no offset.
    scratch = {s, s, scratch.bytes, table.backend == Backend::opencl, 0};
    for (const Operand& operand : table.steps[s].operands) {
      Allocation& allocation = allocations[operand.buffer];
      if (allocation.bytes > 0)
        allocation.first = std::min(allocation.first, s), allocation.last = s;
    }
  }
  for (Allocation& allocation : allocations) allocation.bytes = aligned(table, allocation.bytes);
  int32_t* spare = nullptr;
  HALYARD_TRY(allocate_zeros(table, 2 * allocations.size(), spare));
  bytes = place_allocations(allocations, {spare, 2 * allocations.size()});
  free(spare);
  // On the CPU, the caller's memory may start anywhere.
  if (bytes > 0 && table.backend == Backend::cpu) bytes += kScratchAlignment;
  return HALYARD_OK;
}

halyard_status load_model(const ModelTable& table, const halyard_context* given, const char* path,
                          Model** result) {
  if (result == nullptr) return Message(table.name).add("model is null").invalid();
  *result = nullptr;
  if (path == nullptr) return Message(table.name).add("the path of the weights is null").invalid();
  halyard_context context;
  HALYARD_TRY(read_context(table.name, given, context));
  if (context.threads == 0) context.threads = this_cpu().threads;
  WeightFile file(table, path);
  HALYARD_TRY(file.check());
  return on_device(table, context, [&](Gpu* gpu) -> halyard_status {
    Model* model = nullptr;
    HALYARD_TRY(allocate_zeros(table, 1, model));
    model->table = &table;
    model->threads = context.threads;
    const halyard_status status = Loader(*model, context, gpu, file).load();
    status == HALYARD_OK ? void(*result = model) : destroy(model, gpu);
    return status;
  });
}

halyard_status release_model(const ModelTable& table, const halyard_context* given) {
  halyard_context context;
  HALYARD_TRY(read_context(table.name, given, context));
  return on_device(table, context, [](Gpu* gpu) -> halyard_status {
    if (gpu != nullptr) gpu->release();
    return HALYARD_OK;
  });
}

halyard_status free_model(const ModelTable& table, const halyard_context* given, Model* model) {
  if (model == nullptr) return HALYARD_OK;
  if (model->table != &table)
    return Message(table.name).add("the model is not one that this library has loaded").invalid();
  halyard_context context;
  HALYARD_TRY(read_context(table.name, given, context));
  return on_device(table, context, [&](Gpu* gpu) -> halyard_status {
    destroy(model, gpu);
    return HALYARD_OK;
  });
}

}  // namespace halyard::runtime
