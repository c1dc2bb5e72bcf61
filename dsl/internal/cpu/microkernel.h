// The C++ sources that instantiate the templates of runtime/matrix.h and runtime/quantized.h.
#pragma once

#include "dsl/internal/ir/intrinsic.h"

namespace halyard::internal {

// It takes a runtime::TileProduct. For tile registers, the same name with "_begin" and "_end" sets
// them up and releases them.
std::string microkernel_name(const Intrinsic& intrinsic);
// The same, or one that takes a runtime::QuantizedProduct.
std::string microkernel_name(const MicrokernelInstance& instance);

// For tests, `emulation` may be the source of the class templates halyard::test::Emulated and
// EmulatedInt8, which then take the place of the instruction.
std::string microkernel_source(const MicrokernelInstance& instance,
                               const std::string& emulation = "");
// For the C++ compiler.
std::vector<std::string> microkernel_flags(const MicrokernelInstance& instance);

}  // namespace halyard::internal
