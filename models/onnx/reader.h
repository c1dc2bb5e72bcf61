// Reading ONNX.
#pragma once

#include "base/files.h"
#include "dsl/graph/internal/layout.h"
#include "models/onnx.h"

namespace halyard::graph::internal {

// read_onnx, given the bytes of the file at `path`.
Graph parse_onnx(std::string bytes, const Path& path, const OnnxOptions& options);

}  // namespace halyard::graph::internal
