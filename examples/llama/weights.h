// A checkpoint's weights, as the kernels take them.
#pragma once

#include <algorithm>
#include <utility>

#include "checkpoint.h"
#include "device.h"

struct Linear {
  Tensor weight, bias;
  const void* packed = nullptr;  // then the weight has no data

  llm_linear_params params() const {
    llm_linear_params p = llm_linear_defaults();
    p.bias = bias.data() != nullptr ? static_cast<const DLTensor*>(bias) : nullptr;
    p.packed = packed;
    return p;
  }
};

// Converts tensors, and puts them on a device.
class Loader {
 public:
  using Parts = std::vector<std::pair<std::string, int64_t>>;  // names, and their rows

  Loader(const Checkpoint& checkpoint, Device& device, DLDataType dtype)
      : checkpoint_(checkpoint), device_(device), dtype_(dtype) {}

  Tensor plain(const std::string& name, const std::vector<int64_t>& shape) {
    return device_.upload(stack({{name, shape[0]}}, "", shape, dtype_));
  }

  // Several projections of one input, as one product.
  Linear linear(const Parts& parts, int64_t depth, bool biased = false) {
    Linear made;
    if (biased) made.bias = device_.upload(stack(parts, ".bias", {0}, dtype_));
    // Under f32, 16-bit weights are widened as they are read, which changes no result.
    const auto stored = [&](const Parts::value_type& part) {
      return checkpoint_.tensor(part.first + ".weight", {part.second, depth}).dtype();
    };
    const DLDataType first = stored(parts[0]);
    const bool keep = dtype_.bits == 32 && std::ranges::all_of(parts, [&](const auto& part) {
                        return stored(part).code == first.code && stored(part).bits == first.bits;
                      });
    const Tensor weight = stack(parts, ".weight", {0, depth}, keep ? first : dtype_);
    if (device_.type != kDLCPU) return {device_.upload(weight), made.bias};

    const Tensor x({1, depth}, dtype_);
    size_t bytes = 0;
    check(llm_linear_packed_size(x, weight, &bytes, nullptr));
    void* packed = device_.allocate(bytes);
    check(llm_linear_pack(&device_.context, x, weight, packed, bytes, nullptr));
    return {{weight.shape(), weight.dtype()}, made.bias, packed};
  }

  std::pair<Tensor, Tensor> rope_tables(host_rope_table_params params, int64_t rows) {
    params.max_position = rows;
    const Tensor both = staged({2 * rows, params.rotary_dim / 2}, kF32);
    const Tensor cos = both.slice(0, 0, rows), sin = both.slice(0, rows, rows);
    check(host_rope_table(&device_.context, cos, sin, &params), host_last_error);
    return {device_.upload(cos), device_.upload(sin)};
  }

 private:
  // Valid until the next.
  Tensor staged(const std::vector<int64_t>& shape, DLDataType dtype) {
    staging_.resize(Tensor(shape, dtype).bytes());
    return {shape, dtype, staging_.data()};
  }

  // Joins tensors along their first axis, whose size in `shape` is ignored.
  Tensor stack(const Parts& parts, const char* suffix, std::vector<int64_t> shape,
               DLDataType dtype) {
    std::vector<Tensor> pieces;
    int64_t rows = 0;
    for (const auto& [name, count] : parts) {
      rows += shape[0] = count;
      pieces.push_back(checkpoint_.tensor(name + suffix, shape));
    }
    shape[0] = std::exchange(rows, 0);
    const Tensor all = staged(shape, dtype);
    for (const Tensor& piece : pieces) {
      check(host_copy(&device_.context, piece, all.slice(0, rows, piece.shape()[0]), nullptr),
            host_last_error);
      rows += piece.shape()[0];
    }
    return all;
  }

  const Checkpoint& checkpoint_;
  Device& device_;
  DLDataType dtype_;
  std::vector<char> staging_;
};
