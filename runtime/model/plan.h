// Where each buffer and each step's scratch lies in the workspace, for one set of sizes.
#pragma once

#include "runtime/model/lifetimes.h"
#include "runtime/model/table.h"

namespace halyard::runtime {

// The sizes of one run. `bytes` and `offsets` have a number for each buffer, and then one for each
// step's scratch.
struct WorkspacePlan {
  // How many numbers the memory must hold.
  static size_t words_for(const ModelProgram& program);
  // Each symbol starts with its typical value.
  WorkspacePlan(const ModelProgram& program, int64_t* memory);

  int64_t *sizes, *bytes, *offsets;
  int64_t* heights;  // for each step, while placing
  size_t total = 0;
};

// Sets `bytes`, but for the scratch of steps that are offloaded.
halyard_status measure_buffers(const ModelTable& table, const ModelProgram& program,
                               const halyard_context& context, WorkspacePlan& plan);

// A good order in which to stack the buffers. Searching for it is slow, so it is found once, at the
// typical sizes, and serves for any.
struct Stacking {
  struct Item {
    int32_t index, first, last;  // in WorkspacePlan::bytes; the steps that use it
  };

  // Its memory is from malloc.
  halyard_status find(const ModelTable& table, const ModelProgram& program,
                      const WorkspacePlan& typical);
  // Puts each item on top of those before it that are in use at the same time.
  void place(const ModelTable& table, const ModelProgram& program, WorkspacePlan& plan) const;

  Item* items;
  size_t count;
};

halyard_status no_memory(const ModelTable& table, size_t bytes);

template <class T>
halyard_status allocate_zeros(const ModelTable& table, size_t count, T*& memory) {
  memory = count < PTRDIFF_MAX ? static_cast<T*>(__builtin_calloc(count + 1, sizeof(T))) : nullptr;
  return memory != nullptr ? HALYARD_OK : no_memory(table, count * sizeof(T));
}

// To the alignment of a buffer or a weight.
int64_t aligned(const ModelTable& table, int64_t bytes);

}  // namespace halyard::runtime
