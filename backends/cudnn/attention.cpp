#include <cmath>

#include "backends/cudnn/graph.h"

namespace halyard::cudnn {
namespace {

// Ours are [B, S, H, D], and cuDNN's [B, H, S, D]. It wants a real stride on an axis of one
// element.
Graph::Layout by_head(const runtime::View& view) {
  const int64_t* strides = view.tensor->strides;
  return {{view.extent[0], view.extent[2], view.extent[1], view.extent[3]},
          {strides[0], strides[2], strides[1], strides[3]}};
}

}  // namespace

std::unique_ptr<Plan> plan_attention(cudnnHandle_t handle, const runtime::Call& call) {
  const runtime::Element element = tensor(call, "q").element;
  const double causal = param(call, "causal"), scale = param(call, "scale");
  if (element == runtime::Element::f32 || tensor(call, "bias").tensor != nullptr ||
      tensor(call, "kv_len").tensor != nullptr || param(call, "window") != 0 ||
      param(call, "softcap") != 0 || std::isnan(scale))
    throw std::runtime_error(
        "it takes only 16-bit attention, with a scale and at most a causal mask");
  auto options = fe::graph::SDPA_attributes().set_generate_stats(false).set_attn_scale(
      static_cast<float>(scale));
  if (causal != 0) {
    options
        .set_diagonal_alignment(causal == 1 ? fe::DiagonalAlignment_t::TOP_LEFT
                                            : fe::DiagonalAlignment_t::BOTTOM_RIGHT)
        .set_diagonal_band_right_bound(0);
  }
  auto graph = std::make_unique<Graph>(element);
  const auto input = [&](const char* name) {
    return graph->input(name, by_head(tensor(call, name)));
  };
  const Graph::Tensor q = input("q"), k = input("k"), v = input("v");
  graph->output("y", by_head(tensor(call, "y")), graph->operations.sdpa(q, k, v, options)[0]);
  graph->build(handle);
  return graph;
}

}  // namespace halyard::cudnn
