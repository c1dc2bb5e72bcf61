// Preloaded, this takes the place of those parts of cuDNN's graph API that need a GPU to convolve.
// The real library still checks the tensors and operations. This computes on the host in the order
// of the handle's stream, and spoils the workspace that it asks for. So it checks what we pass, and
// nothing of cuDNN's own work.
#include <cudnn.h>
#include <dlfcn.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/numbers.h"

#define REAL(function) \
  reinterpret_cast<decltype(&(function))>(dlsym(dlopen("libcudnn.so.9", RTLD_NOW), #function))

namespace {

using Sizes = std::array<int64_t, 4>;  // N, C, H, W

constexpr int64_t kWorkspace = 5000;
cudaStream_t stream = nullptr;

template <class... Arguments>
void driver(const char* name, Arguments... arguments) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  if (reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name))(arguments...) != 0) abort();
  if (name != std::string("cuStreamSynchronize")) driver("cuStreamSynchronize", stream);
}

struct Descriptor {
  const Descriptor& operator[](int attribute) const { return *children.at(attribute).at(0); }
  int64_t number(int attribute, size_t i = 0) const { return numbers.at(attribute).at(i); }
  bool needs_gpu() const {
    return type != CUDNN_BACKEND_TENSOR_DESCRIPTOR && type != CUDNN_BACKEND_POINTWISE_DESCRIPTOR &&
           type != CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR &&
           type != CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR &&
           type != CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR;
  }

  cudnnBackendDescriptorType_t type{};
  std::map<int, std::vector<int64_t>> numbers;
  std::map<int, std::vector<std::shared_ptr<Descriptor>>> children;
  bool uses_tensor_cores = false;
};

std::map<void*, std::shared_ptr<Descriptor>>& descriptors() {
  static auto* const all = new std::map<void*, std::shared_ptr<Descriptor>>;
  return *all;
}

class Execution {
 public:
  explicit Execution(const Descriptor& pack) {
    for (size_t i = 0; const int64_t id : pack.numbers.at(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS))
      addresses_[id] = pack.number(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, i++);
  }

  void run(const Descriptor& operation) {
    if (operation.type == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR) return pointwise(operation);
    Tensor &x = open(operation[CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X]),
           &w = open(operation[CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W]),
           &y = open(operation[CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y]);
    const Descriptor& window = operation[CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC];
    if (window.number(CUDNN_ATTR_CONVOLUTION_CONV_MODE) != CUDNN_CROSS_CORRELATION) abort();
    const auto source = [&](int axis, int64_t position, int64_t tap) {
      return (position * window.number(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, axis)) +
             (tap * window.number(CUDNN_ATTR_CONVOLUTION_DILATIONS, axis)) -
             window.number(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, axis);
    };
    const int64_t filters_in_group = y.n[1] / (x.n[1] / w.n[1]);
    y.fill([&](const Sizes& at) {
      double total = 0;
      for (int64_t i = 0; i < w.n[1] * w.n[2] * w.n[3]; ++i) {
        const int64_t c = i / w.n[3] / w.n[2], down = i / w.n[3] % w.n[2], across = i % w.n[3];
        const int64_t row = source(0, at[2], down), col = source(1, at[3], across);
        if (row >= 0 && row < x.n[2] && col >= 0 && col < x.n[3])
          total += x[{at[0], (at[1] / filters_in_group * w.n[1]) + c, row, col}] *
                   w[{at[1], c, down, across}];
      }
      return total;
    });
  }

 private:
  struct Tensor {
    // An axis of one element is broadcast.
    char* place(const Sizes& index) {
      int64_t at = 0;
      for (int a = 0; a < 4; ++a) at += n[a] > 1 ? index[a] * strides[a] : 0;
      return &bytes.at(at * bytes_of(dtype));
    }
    double operator[](const Sizes& index) {
      return halyard::internal::load_number(dtype, place(index));
    }
    void fill(const std::function<double(const Sizes&)>& f) {
      for (int64_t i = 0; i < n[0] * n[1] * n[2] * n[3]; ++i) {
        const Sizes at = {i / n[3] / n[2] / n[1], i / n[3] / n[2] % n[1], i / n[3] % n[2],
                          i % n[3]};
        halyard::internal::store_number(dtype, f(at), place(at));
      }
      if (address != 0) driver("cuMemcpyHtoDAsync_v2", address, bytes.data(), bytes.size(), stream);
    }

    halyard::DType dtype{};
    Sizes n{}, strides{};
    int64_t address = 0;  // none if it is virtual
    std::string bytes;
  };

  Tensor& open(const Descriptor& descriptor) {
    const int64_t id = descriptor.number(CUDNN_ATTR_TENSOR_UNIQUE_ID);
    Tensor& t = tensors_[id];
    if (!t.bytes.empty()) return t;
    const bool half = descriptor.number(CUDNN_ATTR_TENSOR_DATA_TYPE) == CUDNN_DATA_HALF;
    t.dtype = half ? halyard::f16 : halyard::f32;
    for (int a = 0; a < 4; ++a) {
      t.n[a] = descriptor.number(CUDNN_ATTR_TENSOR_DIMENSIONS, a);
      t.strides[a] = descriptor.number(CUDNN_ATTR_TENSOR_STRIDES, a);
    }
    t.bytes.resize(t.n[0] * t.n[1] * t.n[2] * t.n[3] * bytes_of(t.dtype));
    t.address = addresses_[id];
    if (t.address != 0)
      driver("cuMemcpyDtoHAsync_v2", t.bytes.data(), t.address, t.bytes.size(), stream);
    return t;
  }

  void pointwise(const Descriptor& operation) {
    const int64_t mode =
        operation[CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR].number(CUDNN_ATTR_POINTWISE_MODE);
    if (mode != CUDNN_POINTWISE_ADD && mode != CUDNN_POINTWISE_RELU_FWD) abort();
    Tensor& x = open(operation[CUDNN_ATTR_OPERATION_POINTWISE_XDESC]);
    open(operation[CUDNN_ATTR_OPERATION_POINTWISE_YDESC]).fill([&](const Sizes& at) {
      return mode == CUDNN_POINTWISE_ADD
                 ? x[at] + open(operation[CUDNN_ATTR_OPERATION_POINTWISE_BDESC])[at]
                 : std::max(x[at], 0.0);
    });
  }

  std::map<int64_t, int64_t> addresses_;
  std::map<int64_t, Tensor> tensors_;
};

const auto& operations_of(const Descriptor& engine) {
  return engine[CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH].children.at(CUDNN_ATTR_OPERATIONGRAPH_OPS);
}

bool convolves_f32(const Descriptor& engine) {
  const Descriptor& first = *operations_of(engine)[0];
  return first.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR &&
         first[CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X].number(CUDNN_ATTR_TENSOR_DATA_TYPE) ==
             CUDNN_DATA_FLOAT;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  return *value = attribute == cudaDevAttrComputeCapabilityMajor ? 8 : 0, cudaSuccess;
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return *handle = reinterpret_cast<cudnnHandle_t>(&stream), CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t) { return CUDNN_STATUS_SUCCESS; }

cudnnStatus_t cudnnSetStream(cudnnHandle_t, cudaStream_t given) {
  return stream = given, CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t, cudaStream_t* own) {
  return *own = stream, CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, void** made) {
  const cudnnStatus_t status = REAL(cudnnBackendCreateDescriptor)(type, made);
  (descriptors()[*made] = std::make_shared<Descriptor>())->type = type;
  return status;
}

cudnnStatus_t cudnnBackendSetAttribute(void* descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* values) {
  Descriptor& own = *descriptors().at(descriptor);
  for (int64_t i = 0; i < count; ++i) {
    if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
      own.children[name].push_back(descriptors().at(static_cast<void* const*>(values)[i]));
    } else if (type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR) {
      own.numbers[name].push_back(static_cast<const int64_t*>(values)[i]);
    } else if (type == CUDNN_TYPE_DATA_TYPE || type == CUDNN_TYPE_POINTWISE_MODE ||
               type == CUDNN_TYPE_CONVOLUTION_MODE) {
      own.numbers[name].push_back(static_cast<const int*>(values)[i]);
    }
  }
  return own.needs_gpu() ? CUDNN_STATUS_SUCCESS
                         : REAL(cudnnBackendSetAttribute)(descriptor, name, type, count, values);
}

cudnnStatus_t cudnnBackendFinalize(void* descriptor) {
  return descriptors().at(descriptor)->needs_gpu() ? CUDNN_STATUS_SUCCESS
                                                   : REAL(cudnnBackendFinalize)(descriptor);
}

// The best engine uses the tensor cores, and only that one fuses a convolution with anything.
cudnnStatus_t cudnnBackendGetAttribute(void* descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t room,
                                       int64_t* count, void* values) {
  const Descriptor& own = *descriptors().at(descriptor);
  if (!own.needs_gpu())
    return REAL(cudnnBackendGetAttribute)(descriptor, name, type, room, count, values);
  if (values == nullptr) room = 0;
  int64_t found = 0;
  if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
    found = convolves_f32(own) && operations_of(own).size() > 1 ? 1 : 2;
  } else if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE && own.uses_tensor_cores) {
    found = 1;
    if (room > 0) *static_cast<int*>(values) = CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
  } else if (type == CUDNN_TYPE_INT32 && room > 0) {
    found = 1;
    *static_cast<int32_t*>(values) = 0;
  } else if (type == CUDNN_TYPE_INT64 && room > 0) {
    found = 1;
    *static_cast<int64_t*>(values) =
        name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE ? kWorkspace : 0;
  } else if (name == CUDNN_ATTR_ENGINECFG_ENGINE) {
    found = 1;
  }
  for (int64_t i = 0; type == CUDNN_TYPE_BACKEND_DESCRIPTOR && i < std::min(found, room); ++i) {
    Descriptor& result = *descriptors().at(static_cast<void**>(values)[i]) = own;
    if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) result.uses_tensor_cores = i == 0;
  }
  if (count != nullptr) *count = found;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t, void* plan, void* variant_pack) {
  const Descriptor &engine = (*descriptors().at(plan))[CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG],
                   &pack = *descriptors().at(variant_pack);
  if (stream == nullptr || (engine.uses_tensor_cores && convolves_f32(engine)))
    return CUDNN_STATUS_BAD_PARAM;
  driver("cuMemcpyHtoDAsync_v2", pack.number(CUDNN_ATTR_VARIANT_PACK_WORKSPACE),
         std::string(kWorkspace, '\xff').data(), kWorkspace, stream);
  Execution execution(pack);
  for (const auto& operation : operations_of(engine)) execution.run(*operation);
  return CUDNN_STATUS_SUCCESS;
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
