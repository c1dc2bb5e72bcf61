// The tensors of an ONNX file.
#pragma once

#include <onnx/onnx_pb.h>

#include "base/files.h"
#include "dsl/graph/internal/node.h"

namespace halyard::graph::internal {

// Whether it is of four bits. Such a tensor is read as one of eight, for DequantizeLinear alone.
bool is_nibbles(const onnx::TensorProto& tensor);

// It takes the tensor's data from it, or from a file beside the model.
Value take_constant(onnx::TensorProto& tensor, const Path& model);

}  // namespace halyard::graph::internal
