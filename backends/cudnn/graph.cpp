#include "backends/cudnn/graph.h"

namespace halyard::cudnn {
namespace {

void check(fe::error_t error) {
  if (error.is_bad()) throw std::runtime_error(error.get_message());
}

}  // namespace

Graph::Graph(runtime::Element element) : element_(element) {
  operations
      .set_io_data_type(element == runtime::Element::f32   ? fe::DataType_t::FLOAT
                        : element == runtime::Element::f16 ? fe::DataType_t::HALF
                                                           : fe::DataType_t::BFLOAT16)
      .set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT);
}

fe::graph::Tensor_attributes& Graph::bind(const char* name, const Layout& layout,
                                          fe::graph::Tensor_attributes& attributes) {
  names_.push_back(name);
  return attributes.set_uid(std::ssize(names_)).set_dim(layout.sizes).set_stride(layout.strides);
}

Graph::Tensor Graph::input(const char* name, const Layout& layout) {
  fe::graph::Tensor_attributes attributes;
  return operations.tensor(bind(name, layout, attributes));
}

void Graph::output(const char* name, const Layout& layout, const Tensor& value) {
  bind(name, layout, *value).set_output(true);
}

void Graph::build(cudnnHandle_t handle) {
  using Note = fe::NumericalNote_t;
  std::vector<Note> unwanted = {Note::NONDETERMINISTIC, Note::DOWN_CONVERT_INPUTS,
                                Note::REDUCED_PRECISION_REDUCTION};
  // They would round f32 to TF32.
  if (element_ == runtime::Element::f32) unwanted.push_back(Note::TENSOR_CORE);
  check(operations.validate());
  check(operations.build_operation_graph(handle));
  check(operations.create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK}));
  check(operations.deselect_numeric_notes(unwanted).check_support());
  check(operations.build_plans());
  int64_t bytes = 0;
  check(operations.get_workspace_size(bytes));
  scratch_bytes = bytes;
}

void Graph::run(cudnnHandle_t handle, const runtime::Call& call, void* scratch) {
  for (int64_t id = 1; const char* name : names_) pointers_[id++] = tensor(call, name).data;
  check(operations.execute(handle, pointers_, scratch));
}

}  // namespace halyard::cudnn
