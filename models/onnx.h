// From an ONNX file to a graph. See docs/graphs.md.
#pragma once

#include "dsl/graph/partition.h"

namespace halyard::graph {

struct OnnxOptions {
  std::map<std::string, int64_t> dims = {};    // the sizes of symbolic dimensions
  std::map<std::string, Shape> shapes = {};    // of inputs, for dimensions that have no name
  std::map<std::string, int64_t> bounds = {};  // on symbolic dimensions that are not fixed
  std::vector<std::string> outputs = {};       // only these, and in this order; by default all
};

// Throws one Error that lists every operator and attribute that is not supported.
Graph read_onnx(const std::string& path, const OnnxOptions& options = {});

}  // namespace halyard::graph
