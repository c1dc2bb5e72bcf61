// Running a model.
#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstring>

#include "runtime/model/model.h"

namespace halyard::runtime {
namespace {

using Home = Buffer::Home;

// Bytes of the caller's. Only OpenCL has more than one root.
struct Extent {
  Region region;
  uint64_t begin, end;
};

class Caller {
 public:
  Caller(const ModelTable& table, const halyard_context& context)
      : table_(table), context_(context) {}

  halyard_status add_tensors(std::span<const Operand> wanted, const DLTensor* given, bool written) {
    if (given == nullptr && !wanted.empty())
      return error().add("%s is null", written ? "outputs" : "inputs").invalid();
    for (size_t i = 0; i < wanted.size(); ++i) {
      const char* title = table_.titles[count_];
      const DLTensor& tensor = given[i];
      HALYARD_TRY(
          check_form(title, tensor, tensor_of(table_.backend, wanted, static_cast<int>(i))));
      HALYARD_TRY(add(title, tensor.data, tensor.byte_offset, table_.buffers[count_].bytes,
                      alignment(tensor), written));
    }
    return HALYARD_OK;
  }

  halyard_status add_workspace(size_t needed) {
    const size_t has = context_.workspace != nullptr ? context_.workspace_size : 0;
    if (has < needed)
      return error()
          .add("the workspace has %zu bytes, and the model needs %zu", has, needed)
          .invalid();
    return add("the workspace", context_.workspace, 0, needed,
               table_.backend == Backend::cpu ? 1 : kGpuAlignment, true);
  }

 private:
  Message error() const { return Message(table_.name); }

  int alignment(const DLTensor& tensor) const {
    return table_.open_vendor != nullptr ? kGpuAlignment : tensor.dtype.bits / 8;
  }

  halyard_status check_form(const char* title, const DLTensor& given,
                            const DLTensor& wanted) const {
    if (type_of(given.device) != wanted.device.device_type) {
      return error()
          .add("%s is on DLPack device type %d, and the model is compiled for %s", title,
               type_of(given.device), info(table_.backend).title)
          .invalid();
    }
    if (std::memcmp(&given.dtype, &wanted.dtype, sizeof given.dtype) != 0) {
      Message message = error();
      message.add("%s has type ", title).add_type(given.dtype);
      return message.add(", expected ").add_type(wanted.dtype).invalid();
    }
    if (given.ndim < 0 || given.ndim > kMaxRank || (given.ndim > 0 && given.shape == nullptr))
      return error().add("%s has a null shape, or not 0 to %d axes", title, kMaxRank).invalid();
    if (!std::equal(given.shape, given.shape + given.ndim, wanted.shape,
                    wanted.shape + wanted.ndim)) {
      Message message = error();
      message.add("%s has shape ", title).add_shape(given.shape, given.ndim);
      return message.add(", expected ").add_shape(wanted.shape, wanted.ndim).invalid();
    }
    if (given.strides == nullptr || table_.buffers[count_].bytes == 0) return HALYARD_OK;
    for (int i = 0; i < given.ndim; ++i) {
      if (given.shape[i] == 1 || given.strides[i] == wanted.strides[i]) continue;
      Message message = error();
      message.add("%s has strides ", title).add_shape(given.strides, given.ndim);
      return message.add(", and must be compact").unsupported();
    }
    return HALYARD_OK;
  }

  halyard_status add(const char* title, void* data, uint64_t offset, uint64_t bytes, int alignment,
                     bool written) {
    Extent& extent = extents_[count_++] = {};
    if (bytes == 0) return HALYARD_OK;
    if (data == nullptr) return error().add("%s has null data", title).invalid();
    HALYARD_TRY(on_device(table_, context_, [&](Gpu* gpu) -> halyard_status {
      uintptr_t unused = 0;
      extent.begin = reinterpret_cast<uintptr_t>(data);
      if (gpu == nullptr) return HALYARD_OK;
      HALYARD_TRY(gpu->locate({title, data, offset, bytes, true, written}, unused));
      extent.region = gpu->region_of(data);
      if (extent.region.root != nullptr) extent.begin = extent.region.begin;
      return HALYARD_OK;
    }));
    extent.begin += offset;
    extent.end = extent.begin + bytes;
    if (extent.begin % alignment != 0)
      return error().add("%s is not aligned to %d bytes", title, alignment).invalid();
    // The inputs come first.
    for (int i = 0; written && i + 1 < count_; ++i) {
      const Extent& other = extents_[i];
      if (extent.region.aliases(other.region))
        return error().add(kAliasedBuffers, title, table_.titles[i]).invalid();
      if (other.region.root == extent.region.root && other.begin < extent.end &&
          extent.begin < other.end)
        return error().add("%s overlaps %s", title, table_.titles[i]).invalid();
    }
    return HALYARD_OK;
  }

  const ModelTable& table_;
  const halyard_context& context_;
  std::array<Extent, kMaxModelTensors + 1> extents_;
  int count_ = 0;
};

halyard_status offload(Vendor& vendor, int step, const StepArguments& arguments, Gpu* gpu,
                       const halyard_context& context) {
  Call call(arguments.signature);
  HALYARD_TRY(describe(call, arguments.in_order.data(), arguments.params.data(), Outputs::given));
  HALYARD_TRY(check_memory(call, gpu));
  return vendor.run(step, call, context);
}

halyard_status run_step(const Model& model, int s, halyard_context context, Gpu* gpu,
                        const DLTensor* inputs, const DLTensor* outputs) {
  const ModelTable& table = *model.table;
  const Step& step = table.steps[s];
  StepArguments arguments(table.backend, step);
  for (DLTensor* tensor = arguments.tensors.data(); const Operand& operand : step.operands) {
    const Buffer& buffer = table.buffers[operand.buffer];
    if (buffer.home == Home::input || buffer.home == Home::output) {
      const DLTensor& given = (buffer.home == Home::input ? inputs : outputs)[buffer.place];
      tensor->data = given.data;
      tensor->byte_offset += given.byte_offset;
    } else {
      tensor->data = buffer.home == Home::weights ? model.weights : context.workspace;
      tensor->byte_offset += model.allocations[operand.buffer].offset;
    }
    ++tensor;
  }
  if (arguments.packed != nullptr)
    *arguments.packed = reinterpret_cast<intptr_t>(model.weights) + model.packed[s];
  const Allocation& scratch = model.allocations[table.buffers.size() + s];
  context.workspace = static_cast<char*>(context.workspace) + scratch.offset;
  context.workspace_size = scratch.bytes;
  if (gpu != nullptr && s > 0) HALYARD_TRY(gpu->keep_order());
  return step.offloaded
             ? offload(*model.vendor, s, arguments, gpu, context)
             : invoke(*step.op, &context, arguments.in_order.data(), arguments.params.data());
}

}  // namespace

DLTensor tensor_of(Backend backend, std::span<const Operand> operands, int32_t index) {
  const DLDevice device{info(backend).device_type, 0};
  if (index < 0 || index >= std::ssize(operands))
    return {nullptr, device, -1, {}, nullptr, nullptr, 0};
  const Operand& operand = operands[index];
  return {nullptr,
          device,
          operand.rank,
          info(operand.element).dtype,
          const_cast<int64_t*>(operand.shape.data()),
          const_cast<int64_t*>(operand.strides.data()),
          static_cast<uint64_t>(operand.offset)};
}

StepArguments::StepArguments(Backend backend, const Step& step)
    : signature(form_of(step.op->forms, step.params.data())) {
  std::ranges::copy(step.params, params.begin());
  for (int i = 0; i < std::ssize(step.operands); ++i) {
    tensors[i] = tensor_of(backend, step.operands, i);
    const TensorSpec& spec = signature.tensors[step.operands[i].tensor];
    if (spec.field != kNone) {
      params[1 + spec.field] = reinterpret_cast<intptr_t>(&tensors[i]);
    } else {
      in_order[spec.argument] = &tensors[i];
    }
  }
  for (const ParamSpec& param : signature.params) {
    if (param.kind == ParamKind::packed && params[1 + param.field] != 0)
      packed = &params[1 + param.field];
  }
}

halyard_status blame(const ModelTable& table, const Step& step, halyard_status status) {
  if (status == HALYARD_OK) return status;
  std::array<char, 400> cause;
  snprintf(cause.data(), cause.size(), "%.399s", last_error());
  Message(table.name).add("in %.90s: %s", step.title, cause.data());
  return status;
}

halyard_status run_model(const ModelTable& table, const halyard_context* given, const Model* model,
                         const DLTensor* inputs, const DLTensor* outputs) {
  if (model == nullptr || model->table != &table)
    return Message(table.name).add("the model is not one that this library has loaded").invalid();
  halyard_context context;
  HALYARD_TRY(read_context(table.name, given, context));
  Caller caller(table, context);
  HALYARD_TRY(caller.add_tensors(table.inputs, inputs, false));
  HALYARD_TRY(caller.add_tensors(table.outputs, outputs, true));
  HALYARD_TRY(caller.add_workspace(model->workspace_bytes));

  // The scratch was planned for so many.
  context.threads =
      context.threads > 0 ? std::min(context.threads, model->threads) : model->threads;
  if (table.backend == Backend::cpu && model->workspace_bytes > 0) {
    context.workspace = static_cast<char*>(context.workspace) +
                        (-reinterpret_cast<uintptr_t>(context.workspace) % kScratchAlignment);
  }
  return on_device(table, context, [&](Gpu* gpu) -> halyard_status {
    for (int s = 0; s < std::ssize(table.steps); ++s)
      HALYARD_TRY(blame(table, table.steps[s], run_step(*model, s, context, gpu, inputs, outputs)));
    return HALYARD_OK;
  });
}

}  // namespace halyard::runtime
