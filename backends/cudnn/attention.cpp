// Through NVIDIA's front end, which knows the graph that each version of cuDNN fuses.
#include <cudnn_frontend.h>

#include <cmath>

#include "backends/cudnn/plan.h"

namespace halyard::cudnn {
namespace {

namespace fe = cudnn_frontend;

constexpr std::array kTensors = {"q", "k", "v", "y"};  // whose ids count from 1

void check(fe::error_t error) {
  if (error.is_bad()) throw std::runtime_error(error.get_message());
}

// Ours are [B, S, H, D], and cuDNN's [B, H, S, D]. It wants a real stride on an axis of one
// element.
fe::graph::Tensor_attributes& describe(fe::graph::Tensor_attributes& to, const runtime::Call& call,
                                       int index) {
  const runtime::View& view = tensor(call, kTensors[index]);
  const int64_t* strides = view.tensor->strides;
  return to.set_uid(index + 1)
      .set_dim({view.extent[0], view.extent[2], view.extent[1], view.extent[3]})
      .set_stride({strides[0], strides[2], strides[1], strides[3]});
}

class Attention final : public Plan {
 public:
  Attention(cudnnHandle_t handle, const runtime::Call& call) {
    const runtime::Element element = tensor(call, "q").element;
    const double causal = param(call, "causal"), scale = param(call, "scale");
    if (element == runtime::Element::f32 || tensor(call, "bias").tensor != nullptr ||
        tensor(call, "kv_len").tensor != nullptr || param(call, "window") != 0 ||
        param(call, "softcap") != 0 || std::isnan(scale))
      throw std::runtime_error(
          "it takes only 16-bit attention, with a scale and at most a causal mask");
    graph_
        .set_io_data_type(element == runtime::Element::f16 ? fe::DataType_t::HALF
                                                           : fe::DataType_t::BFLOAT16)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    const auto input = [&](int index) {
      fe::graph::Tensor_attributes attributes;
      return graph_.tensor(describe(attributes, call, index));
    };
    auto options = fe::graph::SDPA_attributes().set_generate_stats(false).set_attn_scale(
        static_cast<float>(scale));
    if (causal != 0) {
      options
          .set_diagonal_alignment(causal == 1 ? fe::DiagonalAlignment_t::TOP_LEFT
                                              : fe::DiagonalAlignment_t::BOTTOM_RIGHT)
          .set_diagonal_band_right_bound(0);
    }
    describe(*graph_.sdpa(input(0), input(1), input(2), options)[0], call, 3).set_output(true);
    check(graph_.build(handle, {fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK}));
    int64_t bytes = 0;
    check(graph_.get_workspace_size(bytes));
    scratch_bytes = bytes;
  }

  void run(cudnnHandle_t handle, const runtime::Call& call, void* scratch) override {
    for (int64_t id = 1; const char* name : kTensors) pointers_[id++] = tensor(call, name).data;
    check(graph_.execute(handle, pointers_, scratch));
  }

 private:
  fe::graph::Graph graph_;
  std::unordered_map<int64_t, void*> pointers_;
};

}  // namespace

std::unique_ptr<Plan> plan_attention(cudnnHandle_t handle, const runtime::Call& call) {
  return std::make_unique<Attention>(handle, call);
}

}  // namespace halyard::cudnn
