// Through cudnnConvolutionForward, which has f32 without TF32 in both layouts. The graph API's
// fusions do not.
#include <vector>

#include "backends/cudnn/plan.h"

namespace halyard::cudnn {
namespace {

template <class Struct, cudnnStatus_t (*kCreate)(Struct**), cudnnStatus_t (*kDestroy)(Struct*)>
class Descriptor {
 public:
  Descriptor() { check("creating a descriptor", kCreate(&handle_)); }
  ~Descriptor() { kDestroy(handle_); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  operator Struct*() const { return handle_; }

 private:
  Struct* handle_ = nullptr;
};

using TensorDescriptor =
    Descriptor<cudnnTensorStruct, cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor>;

constexpr float kOne = 1, kZero = 0;

class Convolution final : public Plan {
 public:
  Convolution(cudnnHandle_t handle, const runtime::Call& call)
      : has_bias_(tensor(call, "bias").tensor != nullptr),
        has_relu_(param(call, "activation") == 1) {
    const auto number = [&](const char* name) { return static_cast<int>(param(call, name)); };
    const runtime::Element element = tensor(call, "x").element;
    const bool nhwc = number("layout") == 1, half = element == runtime::Element::f16;
    if (number("activation") > 1 || (has_relu_ && !has_bias_) ||
        (!half && element != runtime::Element::f32) ||
        number("padding[0]") != number("padding[2]") ||
        number("padding[1]") != number("padding[3]"))
      throw std::runtime_error("it does not take this type, padding or activation");
    for (const char* name : {"x", "weight", "y"}) {
      if (!is_compact(tensor(call, name)))
        throw std::runtime_error(std::string(name) + " is not compact");
    }
    const cudnnTensorFormat_t format = nhwc ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW;
    const cudnnDataType_t type = half ? CUDNN_DATA_HALF : CUDNN_DATA_FLOAT;
    const int n = number("N"), channels = number("C"), filters = number("O"),
              groups = number("groups");
    HALYARD_CUDNN(cudnnSetTensor4dDescriptor, x_, format, type, n, channels, number("H"),
                  number("W"));
    HALYARD_CUDNN(cudnnSetTensor4dDescriptor, y_, format, type, n, filters, number("OH"),
                  number("OW"));
    HALYARD_CUDNN(cudnnSetTensor4dDescriptor, bias_, format, type, 1, filters, 1, 1);
    HALYARD_CUDNN(cudnnSetFilter4dDescriptor, weight_, type, format, filters, channels / groups,
                  number("KH"), number("KW"));
    HALYARD_CUDNN(cudnnSetConvolution2dDescriptor, window_, number("padding[0]"),
                  number("padding[1]"), number("stride[0]"), number("stride[1]"),
                  number("dilation[0]"), number("dilation[1]"), CUDNN_CROSS_CORRELATION,
                  CUDNN_DATA_FLOAT);
    HALYARD_CUDNN(cudnnSetConvolutionGroupCount, window_, groups);
    HALYARD_CUDNN(cudnnSetConvolutionMathType, window_,
                  half ? CUDNN_TENSOR_OP_MATH : CUDNN_FMA_MATH);
    HALYARD_CUDNN(cudnnSetActivationDescriptor, relu_, CUDNN_ACTIVATION_RELU, CUDNN_PROPAGATE_NAN,
                  0);
    choose_algorithm(handle);
  }

  void run(cudnnHandle_t handle, const runtime::Call& call, void* scratch) override {
    const void *x = tensor(call, "x").data, *weight = tensor(call, "weight").data,
               *bias = tensor(call, "bias").data;
    void* y = tensor(call, "y").data;
    if (has_relu_ && fuses_) {
      const cudnnStatus_t status = cudnnConvolutionBiasActivationForward(
          handle, &kOne, x_, x, weight_, weight, window_, algorithm_, scratch, scratch_bytes,
          &kZero, y_, y, bias_, bias, relu_, y_, y);
      // Only a call shows whether it has this fusion.
      fuses_ = CUDNN_STATUS_CATEGORY(status) != CUDNN_STATUS_NOT_SUPPORTED;
      if (fuses_) return check("cudnnConvolutionBiasActivationForward", status);
    }
    HALYARD_CUDNN(cudnnConvolutionForward, handle, &kOne, x_, x, weight_, weight, window_,
                  algorithm_, scratch, scratch_bytes, &kZero, y_, y);
    if (has_bias_) HALYARD_CUDNN(cudnnAddTensor, handle, &kOne, bias_, bias, &kOne, y_, y);
    if (has_relu_)
      HALYARD_CUDNN(cudnnActivationForward, handle, relu_, &kOne, y_, y, &kZero, y_, y);
  }

 private:
  static bool is_compact(const runtime::View& view) {
    int64_t inside = 1;
    for (int i = view.rank - 1; i >= 0; inside *= view.extent[i--]) {
      if (view.extent[i] > 1 && view.stride[i] != inside) return false;
    }
    return true;
  }

  // The best by its heuristics, which time nothing and so need no memory.
  void choose_algorithm(cudnnHandle_t handle) {
    int count = 0;
    HALYARD_CUDNN(cudnnGetConvolutionForwardAlgorithmMaxCount, handle, &count);
    std::vector<cudnnConvolutionFwdAlgoPerf_t> ranked(count);
    HALYARD_CUDNN(cudnnGetConvolutionForwardAlgorithm_v7, handle, x_, weight_, window_, y_, count,
                  &count, ranked.data());
    ranked.resize(count);
    for (const cudnnConvolutionFwdAlgoPerf_t& entry : ranked) {
      algorithm_ = entry.algo;
      if (entry.status == CUDNN_STATUS_SUCCESS && entry.determinism == CUDNN_DETERMINISTIC &&
          cudnnGetConvolutionForwardWorkspaceSize(handle, x_, weight_, window_, y_, algorithm_,
                                                  &scratch_bytes) == CUDNN_STATUS_SUCCESS)
        return;
    }
    throw std::runtime_error("it has no algorithm for this convolution");
  }

  TensorDescriptor x_, y_, bias_;
  Descriptor<cudnnFilterStruct, cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor> weight_;
  Descriptor<cudnnConvolutionStruct, cudnnCreateConvolutionDescriptor,
             cudnnDestroyConvolutionDescriptor>
      window_;
  Descriptor<cudnnActivationStruct, cudnnCreateActivationDescriptor,
             cudnnDestroyActivationDescriptor>
      relu_;
  cudnnConvolutionFwdAlgo_t algorithm_{};
  bool has_bias_, has_relu_, fuses_ = true;
};

}  // namespace

std::unique_ptr<Plan> plan_convolution(cudnnHandle_t handle, const runtime::Call& call) {
  return std::make_unique<Convolution>(handle, call);
}

}  // namespace halyard::cudnn
