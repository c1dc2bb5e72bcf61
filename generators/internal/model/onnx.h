// Reading ONNX.
#pragma once

#include "dsl/graph/internal/layout.h"
#include "dsl/internal/files.h"
#include "generators/model.h"

namespace halyard::graph::internal {

// read_onnx, given the bytes of the file at `path`.
Graph parse_onnx(std::string bytes, const Path& path, const OnnxOptions& options);

}  // namespace halyard::graph::internal
