#include "backends/cudnn/graph.h"

namespace halyard::cudnn {
namespace {

// The bias and the activation are fused if cuDNN has an engine for that, which in f32 without TF32
// it may not. Otherwise a second graph applies them to the output in place.
class Convolution final : public Plan {
 public:
  Convolution(cudnnHandle_t handle, const runtime::Call& call) : nhwc_(param(call, "layout") == 1) {
    if (param(call, "activation") > 1) throw std::runtime_error("it does not take this activation");
    const bool has_epilogue = tensor(call, "bias").tensor != nullptr || has_relu(call);
    try {
      add_graph(handle, call, true, has_epilogue);
    } catch (const std::runtime_error&) {
      if (!has_epilogue) throw;
      add_graph(handle, call, true, false);
      add_graph(handle, call, false, true);
    }
  }

  void run(cudnnHandle_t handle, const runtime::Call& call, void* scratch) override {
    for (const auto& graph : graphs_) graph->run(handle, call, scratch);
  }

 private:
  static bool has_relu(const runtime::Call& call) { return param(call, "activation") == 1; }

  Graph::Layout compact(int64_t n, int64_t c, int64_t h, int64_t w) const {
    return {{n, c, h, w},
            nhwc_ ? std::vector<int64_t>{h * w * c, 1, w * c, c}
                  : std::vector<int64_t>{c * h * w, h * w, w, 1}};
  }

  Graph::Layout layout_of(const runtime::Call& call, const char* name) const {
    const runtime::View& view = tensor(call, name);
    int64_t inside = 1;
    for (int i = view.rank - 1; i >= 0; inside *= view.extent[i--]) {
      if (view.extent[i] > 1 && view.stride[i] != inside)
        throw std::runtime_error(std::string(name) + " is not compact");
    }
    const auto& n = view.extent;
    return nhwc_ ? compact(n[0], n[3], n[1], n[2]) : compact(n[0], n[1], n[2], n[3]);
  }

  void add_graph(cudnnHandle_t handle, const runtime::Call& call, bool convolves, bool finishes) {
    auto graph = std::make_unique<Graph>(tensor(call, "x").element);
    const auto input = [&](const char* name) { return graph->input(name, layout_of(call, name)); };
    const auto pair = [&](const std::string& name, int first) {
      std::vector<int64_t> values;
      for (const int i : {first, first + 1})
        values.push_back(static_cast<int64_t>(param(call, name + "[" + std::to_string(i) + "]")));
      return values;
    };
    const auto mode = [](fe::PointwiseMode_t own) {
      return fe::graph::Pointwise_attributes().set_mode(own);
    };
    const Graph::Layout y = layout_of(call, "y");
    Graph::Tensor value = input(convolves ? "x" : "y");
    if (convolves) {
      value = graph->operations.conv_fprop(value, input("weight"),
                                           fe::graph::Conv_fprop_attributes()
                                               .set_pre_padding(pair("padding", 0))
                                               .set_post_padding(pair("padding", 2))
                                               .set_stride(pair("stride", 0))
                                               .set_dilation(pair("dilation", 0)));
      value->set_dim(y.sizes).set_stride(y.strides);
    }
    if (finishes && tensor(call, "bias").tensor != nullptr) {
      value = graph->operations.pointwise(value, graph->input("bias", compact(1, y.sizes[1], 1, 1)),
                                          mode(fe::PointwiseMode_t::ADD));
    }
    if (finishes && has_relu(call))
      value = graph->operations.pointwise(value, mode(fe::PointwiseMode_t::RELU_FWD));
    graph->output("y", y, value);
    graph->build(handle);
    scratch_bytes = std::max(scratch_bytes, graph->scratch_bytes);
    graphs_.push_back(std::move(graph));
  }

  bool nhwc_;
  std::vector<std::unique_ptr<Graph>> graphs_;
};

}  // namespace

std::unique_ptr<Plan> plan_convolution(cudnnHandle_t handle, const runtime::Call& call) {
  return std::make_unique<Convolution>(handle, call);
}

}  // namespace halyard::cudnn
