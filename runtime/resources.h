// Runs a kernel on the CPU, with the threads and the scratch memory that it asks for.
#pragma once

#include "runtime/call.h"

namespace halyard::runtime {

// After check_memory().
halyard_status run_on_cpu(const Call& call, Kernel kernel, const halyard_context& context);

// Whether the workspace is to serve other strides than the call has.
enum class Strides : bool { given, any };
halyard_status cpu_workspace(const Call& call, Kernel kernel, const halyard_context& context,
                             size_t& bytes, Strides strides);

// Runs only the stage that packs the operator's constant.
halyard_status pack_on_cpu(const Call& call, Kernel kernel, const halyard_context& context,
                           char* values);

}  // namespace halyard::runtime
