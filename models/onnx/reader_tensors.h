// The tensors of an ONNX file.
#pragma once

#include <onnx/onnx_pb.h>

#include "base/files.h"
#include "dsl/graph/internal/node.h"

namespace halyard::graph::internal {

bool is_supported(int onnx_type);
// Throws unless a tensor of this type can be passed to a library.
DType port_type(int onnx_type);

// Whole numbers and truth values of any width become i64. It takes the tensor's data from it, or
// from a file beside the model.
Value take_constant(onnx::TensorProto& tensor, const Path& model);

}  // namespace halyard::graph::internal
