// From an ONNX file to a graph. See docs/graphs.md.
#pragma once

#include "dsl/graph/partition.h"

namespace halyard::graph {

struct OnnxOptions {
  std::map<std::string, int64_t> dims = {};  // the sizes of symbolic dimensions
  std::map<std::string, Shape> shapes = {};  // of inputs, for dimensions that have no name
};

// Throws one Error that names every node that is not supported.
Graph read_onnx(const std::string& path, const OnnxOptions& options = {});

}  // namespace halyard::graph
