// The checks of a run's inputs, outputs and workspace.
#pragma once

#include "runtime/model/table.h"

namespace halyard::runtime {

// A port is numbered as in ModelProgram::ports.
class Ports {
 public:
  Ports(const ModelTable& table, const ModelProgram& program, const DLTensor* inputs,
        const DLTensor* outputs, int64_t* sizes)
      : table_(table), program_(program), inputs_(inputs), outputs_(outputs), sizes_(sizes) {}

  const DLTensor& operator[](size_t port) const {
    return port < table_.inputs.size() ? inputs_[port] : outputs_[port - table_.inputs.size()];
  }

  // Checks the devices, types and ranks, and sets the symbols that the shapes and strides give.
  halyard_status bind() const;
  // Each of the rest is for once the sizes are evaluated.
  halyard_status check_shape(size_t port) const;
  // In place of that, for an output that only has room for its bound.
  halyard_status check_room(size_t port) const;
  halyard_shape shape_of(size_t port) const;

  // Checks the pointers of the inputs, of the outputs if there are any, and of the workspace.
  halyard_status check_memory(const halyard_context& context, size_t workspace, Gpu* gpu) const;

 private:
  size_t count() const {
    return outputs_ != nullptr ? program_.ports.size() : table_.inputs.size();
  }
  Message about(size_t port) const;
  halyard_status check_type(size_t port) const;
  halyard_status bind_axis(size_t port, int axis) const;
  int64_t capacity_of(size_t port) const;
  halyard_status check_strides(size_t port) const;
  uint64_t bytes_of(size_t port) const;

  const ModelTable& table_;
  const ModelProgram& program_;
  const DLTensor *inputs_, *outputs_;
  int64_t* sizes_;
};

}  // namespace halyard::runtime
