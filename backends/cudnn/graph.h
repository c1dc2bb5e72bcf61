// A graph of cuDNN's operations on the tensors of a call, through NVIDIA's front end, which knows
// what each version of cuDNN fuses.
#pragma once

#include <cudnn_frontend.h>

#include "backends/cudnn/plan.h"

namespace halyard::cudnn {

namespace fe = cudnn_frontend;

class Graph : public Plan {
 public:
  using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;
  // In cuDNN's order of axes.
  struct Layout {
    std::vector<int64_t> sizes, strides;
  };

  explicit Graph(runtime::Element element);

  // By the operator's names for them.
  Tensor input(const char* name, const Layout& layout);
  void output(const char* name, const Layout& layout, const Tensor& value);

  // Picks the best engine by cuDNN's heuristics, which time nothing and so need no memory. Throws
  // if none is deterministic and keeps the type's precision.
  void build(cudnnHandle_t handle);
  void run(cudnnHandle_t handle, const runtime::Call& call, void* scratch) override;

  fe::graph::Graph operations;

 private:
  fe::graph::Tensor_attributes& bind(const char* name, const Layout& layout,
                                     fe::graph::Tensor_attributes& attributes);

  runtime::Element element_;
  std::vector<const char*> names_;  // a tensor's id is its place here, from 1
  std::unordered_map<int64_t, void*> pointers_;
};

}  // namespace halyard::cudnn
