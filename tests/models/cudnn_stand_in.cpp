// Preloaded, this takes the place of those of cuDNN's functions that need a GPU to convolve. It
// reads the real library's descriptors, computes on the host in the order of the handle's stream,
// and spoils the workspace that it asks for. So it checks what we pass, and nothing of cuDNN's own
// work.
#include <cudnn.h>
#include <dlfcn.h>

#include <array>
#include <cstdlib>
#include <string>

#include "base/numbers.h"

namespace {

using Sizes = std::array<int, 4>;  // N, C, H, W

constexpr size_t kWorkspace = 5000;
cudaStream_t stream = nullptr;

template <class... Arguments>
void driver(const char* name, Arguments... arguments) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  if (reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name))(arguments...) != 0) abort();
}

void upload(void* to, const std::string& bytes) {
  driver("cuMemcpyHtoDAsync_v2", to, bytes.data(), bytes.size(), stream);
  driver("cuStreamSynchronize", stream);
}

struct Tensor {
  Tensor(cudnnTensorDescriptor_t descriptor, const void* data) {
    cudnnGetTensor4dDescriptor(descriptor, &type, &n[0], &n[1], &n[2], &n[3], &strides[0],
                               &strides[1], &strides[2], &strides[3]);
    download(data);
  }

  Tensor(cudnnFilterDescriptor_t descriptor, const void* data) {
    cudnnTensorFormat_t format{};
    cudnnGetFilter4dDescriptor(descriptor, &type, &format, &n[0], &n[1], &n[2], &n[3]);
    const int all = n[1] * n[2] * n[3];
    strides = format == CUDNN_TENSOR_NHWC ? Sizes{all, 1, n[3] * n[1], n[1]}
                                          : Sizes{all, n[2] * n[3], n[3], 1};
    download(data);
  }

  halyard::DType dtype() const { return type == CUDNN_DATA_HALF ? halyard::f16 : halyard::f32; }

  void download(const void* data) {
    bytes.resize(static_cast<size_t>(n[0]) * strides[0] * bytes_of(dtype()));
    driver("cuMemcpyDtoHAsync_v2", bytes.data(), data, bytes.size(), stream);
    driver("cuStreamSynchronize", stream);
  }

  // An axis of one element is broadcast.
  char* place(const Sizes& index) {
    int at = 0;
    for (int a = 0; a < 4; ++a) at += n[a] > 1 ? index[a] * strides[a] : 0;
    return &bytes[at * bytes_of(dtype())];
  }
  double operator[](const Sizes& index) {
    return halyard::internal::load_number(dtype(), place(index));
  }

  // y = alpha * f + beta * y
  template <class F>
  cudnnStatus_t blend(const void* alpha, const F& f, const void* beta, void* data) {
    const float a = *static_cast<const float*>(alpha), b = *static_cast<const float*>(beta);
    for (int i = 0; i < n[0] * n[1] * n[2] * n[3]; ++i) {
      const Sizes index = {i / n[3] / n[2] / n[1], i / n[3] / n[2] % n[1], i / n[3] % n[2],
                           i % n[3]};
      halyard::internal::store_number(dtype(), (a * f(index)) + (b != 0 ? b * (*this)[index] : 0),
                                      place(index));
    }
    upload(data, bytes);
    return CUDNN_STATUS_SUCCESS;
  }

  cudnnDataType_t type{};
  Sizes n{}, strides{};
  std::string bytes;
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
cudnnStatus_t cudnnCreate(cudnnHandle_t*) { return CUDNN_STATUS_SUCCESS; }

cudnnStatus_t cudnnDestroy(cudnnHandle_t) { return CUDNN_STATUS_SUCCESS; }

cudnnStatus_t cudnnSetStream(cudnnHandle_t, cudaStream_t given) {
  return stream = given, CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionForwardAlgorithmMaxCount(cudnnHandle_t, int* count) {
  return *count = 1, CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(cudnnHandle_t, cudnnTensorDescriptor_t,
                                                     cudnnFilterDescriptor_t,
                                                     cudnnConvolutionDescriptor_t,
                                                     cudnnTensorDescriptor_t, int, int* count,
                                                     cudnnConvolutionFwdAlgoPerf_t* ranked) {
  *count = 1;
  ranked->status = CUDNN_STATUS_SUCCESS;
  ranked->determinism = CUDNN_DETERMINISTIC;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t, cudnnTensorDescriptor_t,
                                                      cudnnFilterDescriptor_t,
                                                      cudnnConvolutionDescriptor_t,
                                                      cudnnTensorDescriptor_t,
                                                      cudnnConvolutionFwdAlgo_t, size_t* bytes) {
  return *bytes = kWorkspace, CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t, const void* alpha,
                                      cudnnTensorDescriptor_t of_x, const void* x_data,
                                      cudnnFilterDescriptor_t of_w, const void* w_data,
                                      cudnnConvolutionDescriptor_t window,
                                      cudnnConvolutionFwdAlgo_t, void* workspace, size_t bytes,
                                      const void* beta, cudnnTensorDescriptor_t of_y,
                                      void* y_data) {
  if (stream == nullptr || bytes != kWorkspace) return CUDNN_STATUS_BAD_PARAM;
  upload(workspace, std::string(bytes, '\xff'));
  Tensor x(of_x, x_data), w(of_w, w_data), y(of_y, y_data);
  Sizes out{};
  std::array<int, 2> pad{}, stride{}, dilation{};
  int groups = 0;
  cudnnConvolutionMode_t mode{};
  cudnnDataType_t type{};
  cudnnGetConvolution2dDescriptor(window, &pad[0], &pad[1], &stride[0], &stride[1], &dilation[0],
                                  &dilation[1], &mode, &type);
  cudnnGetConvolutionGroupCount(window, &groups);
  cudnnGetConvolution2dForwardOutputDim(window, of_x, of_w, &out[0], &out[1], &out[2], &out[3]);
  if (out != y.n || mode != CUDNN_CROSS_CORRELATION) return CUDNN_STATUS_BAD_PARAM;
  const auto sum = [&](const Sizes& at) {
    double total = 0;
    for (int i = 0; i < w.n[1] * w.n[2] * w.n[3]; ++i) {
      const int c = i / w.n[3] / w.n[2], down = i / w.n[3] % w.n[2], across = i % w.n[3];
      const int row = (at[2] * stride[0]) + (down * dilation[0]) - pad[0],
                col = (at[3] * stride[1]) + (across * dilation[1]) - pad[1];
      if (row >= 0 && row < x.n[2] && col >= 0 && col < x.n[3])
        total += x[{at[0], (at[1] / (y.n[1] / groups) * w.n[1]) + c, row, col}] *
                 w[{at[1], c, down, across}];
    }
    return total;
  };
  return y.blend(alpha, sum, beta, y_data);
}

cudnnStatus_t cudnnAddTensor(cudnnHandle_t, const void* alpha, cudnnTensorDescriptor_t of_a,
                             const void* a_data, const void* beta, cudnnTensorDescriptor_t of_y,
                             void* y_data) {
  Tensor a(of_a, a_data);
  return Tensor(of_y, y_data).blend(alpha, [&](const Sizes& at) { return a[at]; }, beta, y_data);
}

cudnnStatus_t cudnnActivationForward(cudnnHandle_t, cudnnActivationDescriptor_t activation,
                                     const void* alpha, cudnnTensorDescriptor_t of_x,
                                     const void* x_data, const void* beta,
                                     cudnnTensorDescriptor_t of_y, void* y_data) {
  cudnnActivationMode_t mode{};
  cudnnNanPropagation_t nan{};
  double ceiling = 0;
  cudnnGetActivationDescriptor(activation, &mode, &nan, &ceiling);
  if (mode != CUDNN_ACTIVATION_RELU) return CUDNN_STATUS_BAD_PARAM;
  Tensor x(of_x, x_data);
  return Tensor(of_y, y_data)
      .blend(alpha, [&](const Sizes& at) { return std::max(x[at], 0.0); }, beta, y_data);
}

// It fuses in f32 alone, so that both ways are tried.
cudnnStatus_t cudnnConvolutionBiasActivationForward(
    cudnnHandle_t handle, const void* alpha, cudnnTensorDescriptor_t of_x, const void* x,
    cudnnFilterDescriptor_t of_w, const void* w, cudnnConvolutionDescriptor_t window,
    cudnnConvolutionFwdAlgo_t algorithm, void* workspace, size_t bytes, const void* z_factor,
    cudnnTensorDescriptor_t, const void* z, cudnnTensorDescriptor_t of_bias, const void* bias,
    cudnnActivationDescriptor_t activation, cudnnTensorDescriptor_t of_y, void* y) {
  const float one = 1, zero = 0;
  if (Tensor(of_x, x).type == CUDNN_DATA_HALF) return CUDNN_STATUS_NOT_SUPPORTED_DATA_TYPE;
  if (z != y ||
      cudnnConvolutionForward(handle, alpha, of_x, x, of_w, w, window, algorithm, workspace, bytes,
                              z_factor, of_y, y) != CUDNN_STATUS_SUCCESS)
    return CUDNN_STATUS_BAD_PARAM;
  cudnnAddTensor(handle, &one, of_bias, bias, &one, of_y, y);
  return cudnnActivationForward(handle, activation, &one, of_y, y, &zero, of_y, y);
}
// NOLINTEND(readability-identifier-naming)
