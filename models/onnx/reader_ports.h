// The inputs and outputs of an ONNX file, and their symbolic dimensions.
#pragma once

#include <onnx/onnx_pb.h>

#include "dsl/graph/internal/node.h"
#include "models/onnx.h"

namespace halyard::graph::internal {

class PortReader {
 public:
  // `inputs` lacks those that are initializers. Throws if the options do not suit them.
  PortReader(Graph& graph, const std::vector<const onnx::ValueInfoProto*>& inputs,
             const OnnxOptions& options);

  Value add_input(const onnx::ValueInfoProto& info);
  // One branch of an If need not have the shape that is declared.
  void add_output(const onnx::ValueInfoProto& info, const Value& value, bool checks_shape);
  // A value of the declared type and shape, if it has those, which nothing computes.
  std::optional<Value> stand_in(const onnx::ValueInfoProto& info);

 private:
  Dim size_of(const onnx::TensorShapeProto::Dimension& dim, const std::string& fallback);

  Graph& graph_;
  const OnnxOptions& options_;
  std::map<std::string, Dim> dims_;
};

}  // namespace halyard::graph::internal
