// What the functions of a compiled model call.
#pragma once

#include <atomic>

#include "runtime/model/api.h"
#include "runtime/model/plan.h"

namespace halyard::runtime {

// What loading leaves.
struct Model {
  struct Program {
    Stacking stacking;
    int64_t* memory;        // of the plan
    WorkspacePlan typical;  // without symbols, it is that of every run
    int first_step;         // as the vendor counts them, through all programs
  };

  const ModelTable* table;
  int32_t threads;
  size_t workspace_bytes;  // 0 if that depends on the inputs
  Program* programs;
  // Each weight, and then each packed constant. A weight that is only read packed is null.
  void** constants;
  // On the CPU they all lie in this. On a GPU each is an allocation, whose size may be limited.
  void* mapping;
  size_t mapping_bytes;
  Vendor* vendor;
  mutable std::atomic<int64_t> runs;  // that have succeeded
};

// With no data. Past the end of the list, it has no type and -1 axes.
DLTensor tensor_of(Backend backend, std::span<const PortInfo> ports, int32_t index);

halyard_status load_model(const ModelTable& table, const halyard_context* context, const char* path,
                          Model** model);
halyard_status free_model(const ModelTable& table, const halyard_context* context, Model* model);
halyard_status release_model(const ModelTable& table, const halyard_context* context);
halyard_status model_shapes(const ModelTable& table, const halyard_context* context,
                            const Model* model, const DLTensor* inputs, int64_t bound,
                            halyard_shape* outputs, size_t* workspace);
halyard_status run_model(const ModelTable& table, const halyard_context* context,
                         const Model* model, const DLTensor* inputs, const DLTensor* outputs,
                         halyard_run* options);

// Calls f(Gpu*), with null on the CPU.
template <class F>
halyard_status on_device(const ModelTable& table, const halyard_context& context, const F& f) {
  if (table.backend == Backend::cpu) return f(nullptr);
  return with_gpu(table.driver, table.name, context, [&](Gpu& gpu) { return f(&gpu); });
}

}  // namespace halyard::runtime
