// What the functions of a compiled model call. A model is a list of operators' calls on buffers.
#pragma once

#include "runtime/library.h"
#include "runtime/model/lifetimes.h"

namespace halyard::runtime {

// Its inputs and outputs together.
constexpr int kMaxModelTensors = 512;

struct Buffer {
  enum class Home : uint8_t { input, output, weights, workspace };

  Home home;
  int64_t place;  // which input or output it is, or where it starts in the file of weights
  int64_t bytes;
  uint64_t checksum = 0;  // of a weight
};

struct Operand {
  int32_t tensor;  // in the operator's signature
  int32_t buffer;
  int64_t offset;  // in bytes
  Element element;
  int32_t rank;
  std::array<int64_t, kMaxRank> shape, strides;
};

struct Step {
  const char* title;
  const Operator* op;
  std::span<const Operand> operands;
  // The struct, word by word, with no address in it. `packed` is 1 if the constant is to be packed.
  std::span<const int64_t> params;
  bool offloaded;  // the vendor's library makes the call
};

// Another's library, for one loaded model. Each function is called with the GPU's context current.
class Vendor {
 public:
  virtual halyard_status prepare(int step, const Call& call, size_t& scratch) = 0;
  // With that much scratch as the context's workspace. Threads may call it at once.
  virtual halyard_status run(int step, const Call& call, const halyard_context& context) = 0;
  virtual void destroy() = 0;

 protected:
  ~Vendor() = default;
};

// All that is known when the model is compiled.
struct ModelTable {
  const char* name;
  Backend backend;
  Driver driver;
  halyard_status (*open_vendor)(Vendor*& vendor);  // or null
  // Their names are the `titles`, and their buffers are the first.
  std::span<const Operand> inputs, outputs;
  std::span<const char* const> titles;
  std::span<const Buffer> buffers;
  std::span<const Step> steps;
  std::span<const Operator> operators;
  std::span<const unsigned char> file_header;  // all that comes before the first weight
  int64_t file_bytes;
};

// With no data. Past the end of the list, it has no type and -1 axes.
DLTensor tensor_of(Backend backend, std::span<const Operand> operands, int32_t index);

// The arguments of one step's call, with no data yet.
class StepArguments {
 public:
  StepArguments(Backend backend, const Step& step);
  StepArguments(const StepArguments&) = delete;
  StepArguments& operator=(const StepArguments&) = delete;

  // Whether this operand is the constant that the step packs.
  bool packs(const Operand& operand) const {
    return packed != nullptr && signature.is_constant(operand.tensor);
  }

  const Signature& signature;
  std::array<DLTensor, kMaxTensors> tensors;  // parallel to the step's operands
  std::array<const DLTensor*, kMaxTensors> in_order{};
  std::array<int64_t, 1 + kMaxParams + kMaxTensors> params;
  int64_t* packed = nullptr;  // the field, if the step packs
};

// Plans the workspace, and gives its size. `allocations` has one for each buffer, and then one for
// each step's scratch, whose size is set already.
halyard_status plan_workspace(const ModelTable& table, std::span<Allocation> allocations,
                              size_t& bytes);

// What loading leaves.
struct Model {
  const ModelTable* table;
  int32_t threads;
  size_t workspace_bytes;
  void* weights;  // on the device
  size_t weight_bytes;
  Vendor* vendor;
  Allocation* allocations;  // as above, except that a weight's offset is in `weights`
  int64_t* packed;          // for each step, where in `weights` its packed constant is
};

halyard_status load_model(const ModelTable& table, const halyard_context* context, const char* path,
                          Model** model);
halyard_status free_model(const ModelTable& table, const halyard_context* context, Model* model);
halyard_status release_model(const ModelTable& table, const halyard_context* context);
halyard_status run_model(const ModelTable& table, const halyard_context* context,
                         const Model* model, const DLTensor* inputs, const DLTensor* outputs);

// Calls f(Gpu*), with null on the CPU.
template <class F>
halyard_status on_device(const ModelTable& table, const halyard_context& context, const F& f) {
  if (table.backend == Backend::cpu) return f(nullptr);
  return with_gpu(table.driver, table.name, context, [&](Gpu& gpu) { return f(&gpu); });
}

// Puts the model and the step before this thread's last message, unless the status is HALYARD_OK.
halyard_status blame(const ModelTable& table, const Step& step, halyard_status status);

}  // namespace halyard::runtime
