// Loading a model: its weights as this machine reads them, and the order of its workspace.
#include <utility>

#include "runtime/model/model.h"
#include "runtime/model/step.h"
#include "runtime/model/weight_file.h"

namespace halyard::runtime {
namespace {

class Loader {
 public:
  Loader(Model& model, const halyard_context& context, Gpu* gpu, WeightFile& file)
      : model_(model), table_(*model.table), context_(context), gpu_(gpu), file_(file) {
    context_.workspace = nullptr, context_.workspace_size = 0;
  }
  ~Loader() { free(bytes_), free(sizes_); }
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;

  halyard_status load() {
    HALYARD_TRY(allocate_zeros(table_, table_.programs.size(), model_.programs));
    if (table_.open_vendor != nullptr) HALYARD_TRY(table_.open_vendor(model_.vendor));
    for (int p = 0, steps = 0; const ModelProgram& program : table_.programs) {
      model_.programs[p].first_step =
          std::exchange(steps, steps + static_cast<int>(program.steps.size()));
      HALYARD_TRY(plan(program, model_.programs[p++]));
    }
    if (table_.programs[0].is_static) model_.workspace_bytes = model_.programs[0].typical.total;

    HALYARD_TRY(allocate_zeros(table_, table_.packing.sizes.size(), sizes_));
    evaluate(table_.packing.sizes, sizes_);
    HALYARD_TRY(measure_constants());
    HALYARD_TRY(allocate_constants());
    for (size_t w = 0; w < table_.weights.size(); ++w) {
      if (bytes_[w] > 0) HALYARD_TRY(copy_weight(table_.weights[w], model_.constants[w]));
    }
    for (const Step& step : table_.packing.steps)
      HALYARD_TRY(blame(table_, step, pack_weight(step)));
    return gpu_ != nullptr ? load_programs(table_.operators, *gpu_, table_.backend) : HALYARD_OK;
  }

 private:
  halyard_status plan(const ModelProgram& program, Model::Program& loaded) {
    HALYARD_TRY(allocate_zeros(table_, WorkspacePlan::words_for(program), loaded.memory));
    WorkspacePlan& typical = loaded.typical = WorkspacePlan(program, loaded.memory);
    evaluate(program.sizes, typical.sizes);
    for (int s = 0; const Step& step : program.steps) {
      if (step.kind == Step::Kind::offloaded) {
        const StepArguments a(table_.backend, step, typical.sizes);
        Call call(a.signature);
        size_t bytes = 0;
        HALYARD_TRY(blame(table_, step,
                          describe(call, a.in_order.data(), a.params.data(), Outputs::given)));
        HALYARD_TRY(
            blame(table_, step, model_.vendor->prepare(loaded.first_step + s, call, bytes)));
        typical.bytes[program.buffers.size() + s] = aligned(table_, static_cast<int64_t>(bytes));
      }
      ++s;
    }
    // Typical sizes need not be valid ones.
    const halyard_status status = measure_buffers(table_, program, context_, typical);
    if (program.is_static) HALYARD_TRY(status);
    HALYARD_TRY(loaded.stacking.find(table_, program, typical));
    loaded.stacking.place(table_, program, typical);
    return HALYARD_OK;
  }

  size_t count() const { return table_.weights.size() + table_.packing.steps.size(); }

  // A weight that is only ever read packed is not kept as it was.
  halyard_status measure_constants() {
    HALYARD_TRY(allocate_zeros(table_, count(), bytes_));
    for (const ModelProgram& program : table_.programs) {
      for (const Step& step : program.steps) {
        for (const Operand& operand : step.operands) {
          const Buffer& buffer = program.buffers[operand.buffer];
          if (buffer.home == Buffer::Home::weights && !is_packed(step, operand))
            bytes_[buffer.place] = to_size(table_.weights[buffer.place].bytes);
        }
      }
    }
    for (const Step& step : table_.packing.steps) {
      const StepArguments a(table_.backend, step, sizes_);
      size_t* bytes = &bytes_[table_.weights.size() + step.pack];
      HALYARD_TRY(blame(table_, step,
                        query_packed_size(*step.op, a.in_order.data(), bytes, a.params.data())));
    }
    return HALYARD_OK;
  }

  halyard_status allocate_constants() {
    HALYARD_TRY(allocate_zeros(table_, count(), model_.constants));
    int64_t sum = 0;
    for (size_t i = 0; i < count(); ++i) {
      if (gpu_ != nullptr && bytes_[i] > 0)
        HALYARD_TRY(gpu_->allocate(bytes_[i], model_.constants[i]));
      sum += aligned(table_, static_cast<int64_t>(bytes_[i]));
    }
    const size_t total = to_size(sum);
    if (gpu_ != nullptr || total == 0) return HALYARD_OK;
    void* memory = os::allocate_pages(total);
    if (memory == nullptr) return no_memory(table_, total);
    model_.mapping = memory, model_.mapping_bytes = total;
    for (size_t i = 0, offset = 0; i < count();
         offset += aligned(table_, static_cast<int64_t>(bytes_[i++])))
      model_.constants[i] = bytes_[i] > 0 ? static_cast<char*>(memory) + offset : nullptr;
    return HALYARD_OK;
  }

  halyard_status copy_weight(const Weight& weight, void* to) {
    if (gpu_ == nullptr) return file_.read(weight, static_cast<char*>(to));
    void* data = nullptr;
    HALYARD_TRY(file_.view(weight, data));
    return gpu_->upload(to, 0, data, weight.bytes);
  }

  halyard_status pack_weight(const Step& step) {
    StepArguments a(table_.backend, step, sizes_);
    const auto constant =
        std::ranges::find_if(step.operands, [&](const Operand& o) { return is_packed(step, o); });
    const int32_t w = table_.packing.buffers[constant->buffer].place;
    void*& data = a.tensors[constant - step.operands.begin()].data = model_.constants[w];
    const bool is_temporary = data == nullptr && gpu_ != nullptr;
    if (data == nullptr)
      HALYARD_TRY(is_temporary ? gpu_->allocate(table_.weights[w].bytes, data)
                               : file_.view(table_.weights[w], data));
    halyard_status status = is_temporary ? copy_weight(table_.weights[w], data) : HALYARD_OK;
    const size_t to = table_.weights.size() + step.pack;
    if (status == HALYARD_OK)
      status = pack(*step.op, &context_, a.in_order.data(), model_.constants[to], bytes_[to],
                    a.params.data());
    if (is_temporary) gpu_->deallocate(data);
    return status;
  }

  Model& model_;
  const ModelTable& table_;
  halyard_context context_;
  Gpu* gpu_;
  WeightFile& file_;
  size_t* bytes_ = nullptr;   // parallel to the model's constants
  int64_t* sizes_ = nullptr;  // of the calls that pack
};

void destroy(Model* model, Gpu* gpu) {
  const ModelTable& table = *model->table;
  if (model->vendor != nullptr) model->vendor->destroy();
  if (model->mapping != nullptr) os::free_pages(model->mapping, model->mapping_bytes);
  const size_t constants = table.weights.size() + table.packing.steps.size();
  for (size_t i = 0; gpu != nullptr && model->constants != nullptr && i < constants; ++i) {
    if (model->constants[i] != nullptr) gpu->deallocate(model->constants[i]);
  }
  for (size_t p = 0; model->programs != nullptr && p < table.programs.size(); ++p)
    free(model->programs[p].memory), free(model->programs[p].stacking.items);
  free(static_cast<void*>(model->constants));
  free(model->programs);
  free(model);
}

}  // namespace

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
