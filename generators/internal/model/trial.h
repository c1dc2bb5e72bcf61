// `halyard compile --check` and `--profile`.
#pragma once

#include "dsl/graph/internal/cut.h"
#include "generators/internal/commands.h"

namespace halyard::graph::internal {

// Runs the library that has been compiled from the cut, and prints what the flags ask for. Throws
// if its results are not those of ONNX Runtime.
void try_model(const CompileCommand& command, const Cut& cut, const Path& library);

}  // namespace halyard::graph::internal
