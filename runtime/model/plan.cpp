#include "runtime/model/plan.h"

#include <algorithm>
#include <cstdlib>
#include <tuple>

#include "runtime/model/step.h"

namespace halyard::runtime {
namespace {

constexpr int64_t kMostBufferBytes = int64_t{1} << 44;

// With symbols, it is enough for smaller shapes too, though they may take another kernel.
halyard_status ask_scratch(const ModelTable& table, const ModelProgram& program, const Step& step,
                           const halyard_context& context, const int64_t* sizes, size_t& bytes) {
  const StepArguments a(table.backend, step, sizes);
  if (!a.writes) return HALYARD_OK;
  return program.is_static
             ? query_scratch(*step.op, context, a.in_order.data(), bytes, a.params.data())
             : query_workspace(*step.op, &context, a.in_order.data(), &bytes, a.params.data());
}

void find_lifetimes(const ModelProgram& program, std::span<Allocation> allocations) {
  const std::span buffers = allocations.first(program.buffers.size());
  for (Allocation& buffer : buffers) buffer.first = INT32_MAX, buffer.last = -1;
  for (int32_t s = 0; const Step& step : program.steps) {
    allocations[buffers.size() + s].first = s;
    allocations[buffers.size() + s].last = step.op != nullptr ? s : -1;
    for (const Operand& operand : step.operands) {
      if (program.buffers[operand.buffer].home != Buffer::Home::workspace) continue;
      buffers[operand.buffer].first = std::min(buffers[operand.buffer].first, s);
      buffers[operand.buffer].last = s;
    }
    // What a loop reads from before it is needed in every iteration.
    for (Allocation& buffer : step.kind == Step::Kind::repeat ? buffers : buffers.first(0)) {
      if (buffer.first < step.first && buffer.last >= step.first) buffer.last = s;
    }
    ++s;
  }
}

}  // namespace

halyard_status no_memory(const ModelTable& table, size_t bytes) {
  Message(table.name).add("could not allocate %zu bytes", bytes);
  return HALYARD_NO_MEMORY;
}

int64_t aligned(const ModelTable& table, int64_t bytes) {
  const int64_t unit = table.backend == Backend::cpu ? kScratchAlignment : 256;
  return (bytes + unit - 1) & -unit;
}

size_t WorkspacePlan::words_for(const ModelProgram& program) {
  return program.sizes.size() + (2 * program.buffers.size()) + (3 * program.steps.size());
}

WorkspacePlan::WorkspacePlan(const ModelProgram& program, int64_t* memory)
    : sizes(memory),
      bytes(sizes + program.sizes.size()),
      offsets(bytes + program.buffers.size() + program.steps.size()),
      heights(offsets + program.buffers.size() + program.steps.size()) {
  std::ranges::transform(program.sizes, sizes, &Size::value);
  std::fill(bytes, heights, 0);
}

halyard_status measure_buffers(const ModelTable& table, const ModelProgram& program,
                               const halyard_context& context, WorkspacePlan& plan) {
  int64_t* bytes = plan.bytes;
  for (const Buffer& buffer : program.buffers) {
    if (plan.sizes[buffer.bytes] > kMostBufferBytes)
      return Message(table.name)
          .add("at these sizes, a tensor would have over 2^44 bytes")
          .unsupported();
    *bytes++ = buffer.home == Buffer::Home::workspace
                   ? aligned(table, std::max<int64_t>(plan.sizes[buffer.bytes], 0))
                   : 0;
  }
  // Sizes that depend on data are only at their bounds yet, at which a step need not make sense.
  bool is_exact = true;
  for (int32_t s = 0; const Step& step : program.steps) {
    is_exact &= step.kind != Step::Kind::read;
    if (step.op != nullptr && step.kind != Step::Kind::offloaded) {
      size_t scratch = bytes[step.first];
      if (step.first == s) {
        scratch = 0;
        const halyard_status status =
            ask_scratch(table, program, step, context, plan.sizes, scratch);
        if (is_exact) HALYARD_TRY(blame(table, step, status));
      }
      bytes[s] = aligned(table, static_cast<int64_t>(scratch));
    }
    ++s;
  }
  return HALYARD_OK;
}

halyard_status Stacking::find(const ModelTable& table, const ModelProgram& program,
                              const WorkspacePlan& typical) {
  const size_t buffers = program.buffers.size(), all = buffers + program.steps.size();
  Allocation* allocations = nullptr;
  int32_t* spare = nullptr;
  halyard_status status = allocate_zeros(table, all, items);
  if (status == HALYARD_OK) status = allocate_zeros(table, all, allocations);
  if (status == HALYARD_OK) status = allocate_zeros(table, 2 * all, spare);
  if (status == HALYARD_OK) {
    find_lifetimes(program, {allocations, all});
    count = 0;
    for (int32_t i = 0; Allocation& allocation : std::span(allocations, all)) {
      // An OpenCL workspace is a buffer, with no offset.
      allocation.at_start = static_cast<size_t>(i) >= buffers && table.backend == Backend::opencl;
      allocation.bytes = allocation.last >= 0 ? typical.bytes[i] : 0;
      if (allocation.last >= 0) items[count++] = {i, allocation.first, allocation.last};
      ++i;
    }
    place_allocations({allocations, all}, {spare, 2 * all});
    std::ranges::sort(items, items + count, {}, [&](const Item& item) {
      return std::tuple(!allocations[item.index].at_start, allocations[item.index].offset,
                        item.index);
    });
  }
  free(allocations);
  free(spare);
  return status;
}

void Stacking::place(const ModelTable& table, const ModelProgram& program,
                     WorkspacePlan& plan) const {
  std::fill_n(plan.heights, program.steps.size(), 0);
  int64_t total = 0;
  for (const auto& [index, first, last] : std::span(items, count)) {
    if (plan.bytes[index] == 0) continue;
    const std::span steps(plan.heights + first, plan.heights + last + 1);
    plan.offsets[index] = std::ranges::max(steps);
    std::ranges::fill(steps, plan.offsets[index] + plan.bytes[index]);
    total = std::max(total, steps[0]);
  }
  // On the CPU, the caller's memory may start anywhere.
  plan.total =
      to_size(total + (total > 0 && table.backend == Backend::cpu ? kScratchAlignment : 0));
}

}  // namespace halyard::runtime
