// Views of memory, which become the DLTensors that the generated functions take.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "fault.h"
#include "host.h"
#include "llm.h"

constexpr DLDataType kF32 = {kDLFloat, 32, 1}, kF16 = {kDLFloat, 16, 1}, kBf16 = {kDLBfloat, 16, 1},
                     kI64 = {kDLInt, 64, 1}, kU8 = {kDLUInt, 8, 1};

inline bool operator==(DLDataType a, DLDataType b) { return a.code == b.code && a.bits == b.bits; }

inline void check(halyard_status status, const char* (*why)() = llm_last_error) {
  if (status != HALYARD_OK) throw std::runtime_error(why());
}

class Tensor {
 public:
  Tensor() = default;
  // Compact, with at most four axes.
  Tensor(const std::vector<int64_t>& shape, DLDataType dtype, void* data = nullptr,
         DLDeviceType device = kDLCPU)
      : dl_{data, {device, 0}, static_cast<int>(shape.size()), dtype, nullptr, nullptr, 0} {
    int64_t stride = 1;
    for (int i = dl_.ndim - 1; i >= 0; stride *= shape[i--]) {
      shape_[i] = shape[i];
      strides_[i] = stride;
    }
  }

  operator const DLTensor*() const {
    dl_.shape = shape_;
    dl_.strides = strides_;
    return &dl_;
  }

  void* data() const { return dl_.data; }
  DLDataType dtype() const { return dl_.dtype; }
  std::vector<int64_t> shape() const { return {shape_, shape_ + dl_.ndim}; }
  size_t bytes() const { return shape_[0] * strides_[0] * dl_.dtype.bits / 8; }  // if compact

  Tensor slice(int axis, int64_t first, int64_t count) const {
    Tensor view = *this;
    view.dl_.data = static_cast<char*>(dl_.data) + first * strides_[axis] * dl_.dtype.bits / 8;
    view.shape_[axis] = count;
    return view;
  }

  // Makes two axes of one: [count, the rest].
  Tensor split(int axis, int64_t count) const {
    Tensor view = *this;
    for (int i = view.dl_.ndim++; i > axis; --i) {
      view.shape_[i] = shape_[i - 1];
      view.strides_[i] = strides_[i - 1];
    }
    view.shape_[axis] = count;
    view.strides_[axis] *= view.shape_[axis + 1] /= count;
    return view;
  }

  Tensor swap(int a, int b) const {
    Tensor view = *this;
    std::swap(view.shape_[a], view.shape_[b]);
    std::swap(view.strides_[a], view.strides_[b]);
    return view;
  }

 private:
  mutable DLTensor dl_{};
  mutable int64_t shape_[4] = {}, strides_[4] = {};
};
