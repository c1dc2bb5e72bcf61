// Constants that are laid out ahead of time, in the caller's memory. The kernel that reads them
// also writes them, and says in its plan how large they are and what identifies their layout.
#pragma once

#include "runtime/gpu.h"

namespace halyard::runtime {

// As describe(), for the call that would be made once the constants are packed.
halyard_status describe_packed(Call& call, const DLTensor* const* tensors, const void* params,
                               Backend& backend);

// Each is for a call that has been described, and the kernel that takes the constant packed.
// For the CPU, that has no driver or program.
halyard_status packed_size(const Call& call, const GpuKernel& kernel, size_t& bytes);
halyard_status pack(Call& call, const GpuKernel& kernel, const halyard_context& context,
                    void* memory, size_t bytes);

// Finds the values in the memory that the call names, if they are what the plan needs.
halyard_status open_packed(const Call& call, const Plan& plan, char*& values);

// For a kernel that packs nothing.
halyard_status refuse_packing(const Call& call);

}  // namespace halyard::runtime
