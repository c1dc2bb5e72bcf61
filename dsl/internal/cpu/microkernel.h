// The C++ source that instantiates runtime/matrix.h for one intrinsic.
#pragma once

#include "dsl/internal/ir/intrinsic.h"

namespace halyard::internal {

// It takes a runtime::TileProduct. For tile registers, the same name with "_begin" and "_end" sets
// them up and releases them.
std::string microkernel_name(const Intrinsic& intrinsic);

// For tests, `emulation` may be the source of a class template halyard::test::Emulated, which then
// takes the place of the instruction.
std::string microkernel_source(const Intrinsic& intrinsic, const std::string& emulation = "");

}  // namespace halyard::internal
