// Running a model, and asking what a run needs.
#include <algorithm>
#include <cinttypes>
#include <cstdlib>
#include <cstring>

#include "runtime/model/model.h"
#include "runtime/model/ports.h"
#include "runtime/model/step.h"

namespace halyard::runtime {
namespace {

using Home = Buffer::Home;

// The conditions of the model's If nodes call for another program. No caller sees this.
constexpr halyard_status kOtherProgram = -1;
// A plan is on the stack, unless the model has thousands of steps.
constexpr size_t kMostStackWords = 1 << 15;

struct Request {
  const Model& model;
  halyard_context context;
  Gpu* gpu;
  const DLTensor *inputs, *outputs;
  halyard_run& options;
};

class ProgramRun {
 public:
  ProgramRun(const Request& request, size_t index, const WorkspacePlan& plan)
      : r_(request),
        table_(*request.model.table),
        program_(table_.programs[index]),
        loaded_(request.model.programs[index]),
        plan_(plan),
        ports_(table_, program_, request.inputs, request.outputs, plan.sizes) {}

  // Learns all that the inputs say, and plans the workspace.
  halyard_status prepare() {
    HALYARD_TRY(ports_.bind());
    evaluate_sizes();
    for (size_t i = 0; i < table_.inputs.size(); ++i) HALYARD_TRY(ports_.check_shape(i));
    if (program_.is_static) return HALYARD_OK;
    for (const auto& [symbol, element] : program_.input_readings)
      HALYARD_TRY(read(element, symbol));
    if (program_.run_count >= 0)
      plan_.sizes[program_.run_count] = r_.model.runs.load() % kMaxExtent;
    evaluate_sizes();
    HALYARD_TRY(check_rules(0));
    for (const Reading& reading : program_.readings) {
      plan_.sizes[reading.symbol] = bound_of(reading);
      if (reading.is_size && bound_of(reading) >= kHugeSize)
        return error().add("%s depends on data, and needs a bound", reading.title).invalid();
      evaluate_sizes();
    }
    const size_t buffers = program_.buffers.size();
    std::copy_n(loaded_.typical.bytes + buffers, program_.steps.size(), plan_.bytes + buffers);
    HALYARD_TRY(measure_buffers(table_, program_, r_.context, plan_));
    loaded_.stacking.place(table_, program_, plan_);
    return HALYARD_OK;
  }

  size_t workspace() const { return plan_.total; }
  halyard_shape output_shape(size_t i) const { return ports_.shape_of(table_.inputs.size() + i); }
  // Whether only its steps can tell if it is the right program.
  bool may_give_way() const {
    return std::ranges::any_of(program_.rules, [](const SizeRule& rule) {
      return rule.kind == SizeRule::Kind::selects && rule.stage > 0;
    });
  }

  halyard_status run() {
    HALYARD_TRY(check_outputs(0));
    void* own = nullptr;
    if (r_.context.workspace == nullptr && workspace() > 0) {
      if (r_.gpu != nullptr) HALYARD_TRY(r_.gpu->allocate(workspace(), own));
      if (r_.gpu == nullptr) own = malloc(workspace());
      if (own == nullptr) return no_memory(table_, workspace());
      r_.context.workspace = own, r_.context.workspace_size = workspace();
    }
    const halyard_status status = run_steps();
    if (own != nullptr) r_.gpu != nullptr ? r_.gpu->deallocate(own) : free(own);
    for (size_t i = 0;
         status == HALYARD_OK && r_.options.shapes != nullptr && i < table_.outputs.size(); ++i)
      r_.options.shapes[i] = output_shape(i);
    return status;
  }

 private:
  Message error() const { return Message(table_.name); }
  void evaluate_sizes() const {
    if (!program_.is_static) evaluate(program_.sizes, plan_.sizes);
  }

  int64_t bound_of(const Reading& reading) const {
    const int64_t most = plan_.sizes[reading.most];
    return reading.is_size && r_.options.bound > 0 ? std::min(most, r_.options.bound) : most;
  }

  halyard_status check_rules(Stage stage) const {
    for (const SizeRule& rule : program_.rules) {
      const int64_t left = plan_.sizes[rule.left], right = plan_.sizes[rule.right];
      if (rule.stage != stage || left == right ||
          (rule.kind == SizeRule::Kind::at_most && left < right))
        continue;
      if (rule.kind == SizeRule::Kind::selects) return kOtherProgram;
      Message message = error();
      message.add("%.400s, but ", rule.text);
      if (program_.sizes[rule.left].op == SizeOp::constant)
        return message.add("it is %" PRId64, right).invalid();
      if (program_.sizes[rule.right].op == SizeOp::constant)
        return message.add("it is %" PRId64, left).invalid();
      return message.add("they are %" PRId64 " and %" PRId64, left, right).invalid();
    }
    return HALYARD_OK;
  }

  // Those whose shapes become known at this stage.
  halyard_status check_outputs(Stage stage) const {
    const bool reports = r_.options.shapes != nullptr && (stage > 0 || table_.programs.size() > 1);
    for (size_t i = table_.inputs.size(); i < program_.ports.size(); ++i) {
      if (program_.buffers[i].stage == stage)
        HALYARD_TRY(reports ? ports_.check_room(i) : ports_.check_shape(i));
    }
    return HALYARD_OK;
  }

  // Its pointer or cl_mem, and the offset of its buffer from that.
  std::pair<void*, uint64_t> locate(const Operand& operand) const {
    const Buffer& buffer = program_.buffers[operand.buffer];
    if (buffer.home == Home::weights) return {r_.model.constants[buffer.place], 0};
    if (buffer.home == Home::workspace)
      return {r_.context.workspace, plan_.offsets[operand.buffer]};
    const DLTensor& given = (buffer.home == Home::input ? r_.inputs : r_.outputs)[buffer.place];
    return {given.data, given.byte_offset};
  }

  halyard_status read(const Operand& element, SizeId symbol) const {
    const auto [data, start] = locate(element);
    const uint64_t offset = start + plan_.sizes[element.offset];
    const size_t bytes = bytes_of(element.element), unused_bits = 64 - (8 * bytes);
    uint64_t bits = 0;
    if (data == nullptr)
      return error()
          .add("%s has null data, and sizes depend on it", table_.port(element.buffer).title)
          .invalid();
    if (r_.gpu != nullptr) HALYARD_TRY(r_.gpu->download(&bits, data, offset, bytes));
    if (r_.gpu == nullptr) std::memcpy(&bits, static_cast<const char*>(data) + offset, bytes);
    const int64_t value = info(element.element).dtype.code == kDLInt
                              ? static_cast<int64_t>(bits << unused_bits) >> unused_bits
                              : static_cast<int64_t>(std::min<uint64_t>(
                                    bits, element.element == Element::boolean ? 1 : kHugeSize));
    plan_.sizes[symbol] = std::clamp(value, -kHugeSize, kHugeSize);
    return HALYARD_OK;
  }

  halyard_status take_reading(const Step& step) {
    const Reading& reading = program_.readings[stage_++];
    const int64_t planned = plan_.sizes[reading.symbol];
    HALYARD_TRY(read(step.operands[0], reading.symbol));
    const int64_t value = plan_.sizes[reading.symbol];
    evaluate_sizes();
    if (value > planned) {
      r_.options.needed = value;
      error().add("%s is %" PRId64 ", and the bound is %" PRId64, reading.title, value, planned);
      return HALYARD_BOUND_TOO_SMALL;
    }
    HALYARD_TRY(check_rules(stage_));
    for (size_t b = 0; const Buffer& buffer : program_.buffers) {
      if (buffer.home == Home::workspace && buffer.stage == stage_ &&
          plan_.sizes[buffer.bytes] > plan_.bytes[b]) {
        return error()
            .add("%s is %" PRId64 ", at which a tensor is larger than at the bound of %" PRId64,
                 reading.title, value, planned)
            .unsupported();
      }
      ++b;
    }
    return check_outputs(stage_);
  }

  halyard_status call(int s, const Step& step) const {
    StepArguments a(table_.backend, step, plan_.sizes);
    if (!a.writes) return HALYARD_OK;
    for (DLTensor* tensor = a.tensors.data(); const Operand& operand : step.operands) {
      const auto [data, offset] = locate(operand);
      tensor->data = data;
      tensor++->byte_offset += offset;
    }
    if (step.kind == Step::Kind::copy_past && is_same_memory(a.tensors[0], a.tensors[1]))
      return HALYARD_OK;
    if (a.packed != nullptr)
      *a.packed = reinterpret_cast<intptr_t>(r_.model.constants[table_.weights.size() + step.pack]);
    halyard_context context = r_.context;
    context.workspace =
        static_cast<char*>(context.workspace) + plan_.offsets[program_.buffers.size() + s];
    context.workspace_size = plan_.bytes[program_.buffers.size() + s];
    if (r_.gpu != nullptr && s > 0) HALYARD_TRY(r_.gpu->keep_order());
    if (step.kind != Step::Kind::offloaded)
      return invoke(*step.op, &context, a.in_order.data(), a.params.data());
    Call checked(a.signature);
    HALYARD_TRY(describe(checked, a.in_order.data(), a.params.data(), Outputs::given));
    HALYARD_TRY(check_memory(checked, r_.gpu));
    return r_.model.vendor->run(loaded_.first_step + s, checked, context);
  }

  bool is_same_memory(const DLTensor& a, const DLTensor& b) const {
    const auto address = [](const DLTensor& t) {
      return reinterpret_cast<uintptr_t>(t.data) + t.byte_offset;
    };
    return address(a) == address(b) && (table_.backend != Backend::opencl || a.data == b.data);
  }

  halyard_status run_steps() {
    halyard_context& context = r_.context;
    if (context.workspace_size < workspace())
      return error()
          .add("the workspace has %zu bytes, and the model needs %zu", context.workspace_size,
               workspace())
          .invalid();
    HALYARD_TRY(ports_.check_memory(context, workspace(), r_.gpu));
    if (r_.gpu == nullptr && workspace() > 0) {
      context.workspace = static_cast<char*>(context.workspace) +
                          (-reinterpret_cast<uintptr_t>(context.workspace) % kScratchAlignment);
    }
    for (int s = 0; s < std::ssize(program_.steps); ++s) {
      const Step& step = program_.steps[s];
      HALYARD_TRY(step.kind == Step::Kind::read ? take_reading(step)
                  : step.op != nullptr          ? blame(table_, step, call(s, step))
                                                : HALYARD_OK);
      if (r_.options.after_step != nullptr) r_.options.after_step(r_.options.user, s, step.title);
      if (step.kind != Step::Kind::repeat) continue;
      if (++plan_.sizes[step.counter] < plan_.sizes[step.count]) s = step.first - 1;
      evaluate_sizes();
    }
    return HALYARD_OK;
  }

  Request r_;
  const ModelTable& table_;
  const ModelProgram& program_;
  const Model::Program& loaded_;
  WorkspacePlan plan_;
  Ports ports_;
  Stage stage_ = 0;
};

// Calls f(ProgramRun&), once that is prepared.
template <class F>
[[gnu::noinline]] halyard_status with_program(const Request& request, size_t index, const F& f) {
  const ModelTable& table = *request.model.table;
  const ModelProgram& program = table.programs[index];
  const size_t words = program.is_static ? 0 : WorkspacePlan::words_for(program);
  int64_t* heap = nullptr;
  if (words > kMostStackWords) HALYARD_TRY(allocate_zeros(table, words, heap));
  int64_t* memory = heap != nullptr
                        ? heap
                        : static_cast<int64_t*>(__builtin_alloca((words + 1) * sizeof(int64_t)));
  ProgramRun run(
      request, index,
      program.is_static ? request.model.programs[index].typical : WorkspacePlan(program, memory));
  halyard_status status = run.prepare();
  if (status == HALYARD_OK) status = f(run);
  free(heap);
  return status;
}

// Calls f(ProgramRun&) for each program that suits the inputs, until that gives anything but
// kOtherProgram.
template <class F>
halyard_status with_programs(const ModelTable& table, const halyard_context* given,
                             const Model* model, const DLTensor* inputs, const DLTensor* outputs,
                             halyard_run& options, const F& f) {
  if (model == nullptr || model->table != &table)
    return Message(table.name).add("the model is not one that this library has loaded").invalid();
  if (inputs == nullptr && !table.inputs.empty())
    return Message(table.name).add("inputs is null").invalid();
  if (options.bound < 0 || options.bound > kMaxExtent)
    return Message(table.name)
        .add("the bound is %" PRId64 ", expected 0 to %" PRId64, options.bound, kMaxExtent)
        .invalid();
  halyard_context context;
  HALYARD_TRY(read_context(table.name, given, context));
  // The scratch was planned for so many.
  context.threads =
      context.threads > 0 ? std::min(context.threads, model->threads) : model->threads;
  return on_device(table, context, [&](Gpu* gpu) -> halyard_status {
    const Request request{*model, context, gpu, inputs, outputs, options};
    halyard_status failure = HALYARD_OK;
    for (size_t p = 0; p < table.programs.size(); ++p) {
      bool is_prepared = false;
      const halyard_status status =
          with_program(request, p, [&](ProgramRun& run) { return is_prepared = true, f(run); });
      if (status == kOtherProgram) continue;
      if (is_prepared) return status;
      // What one branch cannot take, the other may.
      failure = status;
    }
    if (failure != HALYARD_OK) return failure;
    return Message(table.name)
        .add("these inputs take a branch of an If that could not be compiled")
        .unsupported();
  });
}

int64_t elements_in(const halyard_shape& shape) {
  int64_t count = 1;
  for (int axis = 0; axis < shape.ndim; ++axis)
    count = apply(SizeOp::multiply, count, shape.shape[axis]);
  return count;
}

}  // namespace

DLTensor tensor_of(Backend backend, std::span<const PortInfo> ports, int32_t index) {
  const DLDevice device{info(backend).device_type, 0};
  if (index < 0 || index >= std::ssize(ports))
    return {nullptr, device, -1, {}, nullptr, nullptr, 0};
  const PortInfo& port = ports[index];
  const bool is_fixed = std::ranges::count(port.shape, -1) == 0;
  return {nullptr,
          device,
          port.rank,
          info(port.element).dtype,
          const_cast<int64_t*>(port.shape.data()),
          is_fixed ? const_cast<int64_t*>(port.strides.data()) : nullptr,
          0};
}

halyard_status model_shapes(const ModelTable& table, const halyard_context* context,
                            const Model* model, const DLTensor* inputs, int64_t bound,
                            halyard_shape* outputs, size_t* workspace) {
  halyard_run options = HALYARD_RUN_INIT;
  options.bound = bound;
  bool found = false;
  // Where a run has yet to choose among programs, this is the most that any of them needs.
  const halyard_status status =
      with_programs(table, context, model, inputs, nullptr, options, [&](ProgramRun& run) {
        if (workspace != nullptr) *workspace = std::max(found ? *workspace : 0, run.workspace());
        for (size_t i = 0; outputs != nullptr && i < table.outputs.size(); ++i) {
          if (!found || elements_in(run.output_shape(i)) > elements_in(outputs[i]))
            outputs[i] = run.output_shape(i);
        }
        found = true;
        return run.may_give_way() ? kOtherProgram : HALYARD_OK;
      });
  return found ? HALYARD_OK : status;
}

halyard_status run_model(const ModelTable& table, const halyard_context* context,
                         const Model* model, const DLTensor* inputs, const DLTensor* outputs,
                         halyard_run* options) {
  halyard_run defaults = HALYARD_RUN_INIT;
  if (options != nullptr && options->size < sizeof defaults)
    return Message(table.name)
        .add("run.size is %zu: start from HALYARD_RUN_INIT", options->size)
        .invalid();
  if (outputs == nullptr) return Message(table.name).add("outputs is null").invalid();
  HALYARD_TRY(with_programs(table, context, model, inputs, outputs,
                            options != nullptr ? *options : defaults,
                            [](ProgramRun& run) { return run.run(); }));
  ++model->runs;
  return HALYARD_OK;
}

}  // namespace halyard::runtime
