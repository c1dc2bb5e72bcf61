// A checkpoint's weights, as the kernels take them.
#pragma once

#include <algorithm>
#include <cmath>
#include <utility>

#include "checkpoint.h"
#include "device.h"

// A matrix, or one for each expert. If it is quantized, its rows are bytes.
struct Weights {
  Tensor values, bias;
  int64_t format = -1;
  const void* packed = nullptr;  // then `values` has no data

  bool is_quantized() const { return format >= 0; }
  int64_t outputs() const { return values.shape().end()[-2]; }
};

// Several projections of one input, whose results lie side by side. Those of one type are one
// matrix.
using Linear = std::vector<Weights>;

static_assert(kStoredTypes[LLM_EMBEDDING_QUANTIZED_FORMAT_Q4_K].name == "q4_k" &&
              kStoredTypes[LLM_EMBEDDING_QUANTIZED_FORMAT_IQ4_XS].name == "iq4_xs");

// The parameters that all the products have in common.
template <class Params>
Params params_for(const Weights& weights, Params params) {
  if constexpr (requires { params.packed; }) params.packed = weights.packed;
  if constexpr (requires { params.format; }) params.format = weights.format;
  if constexpr (requires { params.arithmetic; }) params.arithmetic = LLAMA_ARITHMETIC;
  if constexpr (requires { params.bias; })
    params.bias =
        weights.bias.data() != nullptr ? static_cast<const DLTensor*>(weights.bias) : nullptr;
  return params;
}

// Converts tensors, and puts them on a device. A file's pages are released as soon as they have
// been read, so the weights are held once.
class Loader {
 public:
  using Parts = std::vector<std::pair<std::string, int64_t>>;  // names, and their rows

  Loader(Checkpoint& checkpoint, Device& device, DLDataType dtype)
      : checkpoint_(checkpoint), device_(device), dtype_(dtype) {}
  ~Loader() { device_.release(staged_); }
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;

  Tensor vector(const std::string& name, int64_t size) {
    return device_.upload(stack({checkpoint_.tensor(name, {size})}, dtype_));
  }

  // A CPU reads the few rows that it needs from the file.
  Weights table(const std::string& name, int64_t rows, int64_t depth) {
    const StoredTensor stored = checkpoint_.tensor(name, {rows, depth});
    if (device_.type == kDLCPU) return {view_of(stored), {}, format_of(stored)};
    return {device_.upload(view_of(stored)), {}, format_of(stored)};
  }

  Linear linear(const Parts& parts, int64_t depth, bool biased = false) {
    Linear made;
    std::vector<StoredTensor> pieces, biases;
    const auto finish = [&] {
      const Tensor bias = biased ? device_.upload(stack(biases, dtype_)) : Tensor();
      made.push_back(place(pieces, depth, 0));
      made.back().bias = bias;
      pieces.clear(), biases.clear();
    };
    for (const auto& [name, rows] : parts) {
      const StoredTensor piece = checkpoint_.tensor(name + ".weight", {rows, depth});
      if (!pieces.empty() && piece.type != pieces[0].type) finish();
      pieces.push_back(piece);
      if (biased) biases.push_back(checkpoint_.tensor(name + ".bias", {rows}));
    }
    finish();
    return made;
  }

  // `scope` is like "model.layers.0.mlp.experts.", and `name` like "up_proj".
  Weights experts(const std::string& scope, const std::string& name, int64_t count, int64_t rows,
                  int64_t depth) {
    if (checkpoint_.is_gguf)
      return place({checkpoint_.tensor(scope + name + ".weight", {count, rows, depth})}, depth,
                   count);
    std::vector<StoredTensor> pieces;
    for (int64_t e = 0; e < count; ++e)
      pieces.push_back(
          checkpoint_.tensor(scope + std::to_string(e) + "." + name + ".weight", {rows, depth}));
    return place(pieces, depth, count);
  }

  std::pair<Tensor, Tensor> rope_tables(host_rope_table_params params, int64_t rows) {
    params.max_position = rows;
    const int64_t pairs = params.rotary_dim / 2;
    std::vector<float> values(2 * rows * pairs);
    const Tensor both({2 * rows, pairs}, kF32, values.data()), cos = both.slice(0, 0, rows),
                                                               sin = both.slice(0, rows, rows);
    check(host_rope_table(&device_.context, cos, sin, &params), host_last_error);
    // GGUF has Llama 3's scaling as a divisor for each frequency.
    if (const char* name = "rope_freqs.weight"; checkpoint_.has(name)) {
      require(params.rope_type == HOST_ROPE_TABLE_ROPE_TYPE_DEFAULT,
              "rope_freqs.weight is not supported with another scaling");
      const auto* divisors =
          static_cast<const float*>(stack({checkpoint_.tensor(name, {pairs})}, kF32).data());
      for (int64_t i = 0; i < pairs; ++i) {
        require(divisors[i] > 0, "rope_freqs.weight has a value that is not positive");
        const double frequency =
            std::pow(params.rope_theta, -static_cast<double>(i) / static_cast<double>(pairs)) /
            divisors[i];
        for (int64_t position = 0; position < rows; ++position) {
          const double angle = static_cast<double>(position) * frequency;
          values[(position * pairs) + i] = static_cast<float>(std::cos(angle));
          values[((rows + position) * pairs) + i] = static_cast<float>(std::sin(angle));
        }
      }
    }
    return {device_.upload(cos), device_.upload(sin)};
  }

 private:
  static int64_t format_of(const StoredTensor& stored) {
    return stored.type->is_quantized() ? stored.type - kStoredTypes.begin() : -1;
  }

  static Tensor view_of(const StoredTensor& stored) {
    std::vector<int64_t> shape = stored.shape;
    if (stored.type->is_quantized())
      shape.back() = shape.back() / stored.type->values * stored.type->bytes;
    const std::string_view name = stored.type->name;
    return {shape,
            name == "f32"    ? kF32
            : name == "f16"  ? kF16
            : name == "bf16" ? kBf16
                             : kU8,
            const_cast<char*>(stored.bytes.data())};
  }

  // Joins tensors along their first axis. The result is valid until the next.
  Tensor stack(const std::vector<StoredTensor>& pieces, DLDataType dtype) {
    Tensor first = view_of(pieces[0]);
    require(first.dtype() != kU8 || dtype == kU8, "a norm or a bias cannot be quantized");
    if (pieces.size() == 1 && first.dtype() == dtype) return first;
    std::vector<int64_t> shape = first.shape();
    shape[0] = 0;
    for (const StoredTensor& piece : pieces) shape[0] += piece.shape[0];
    staging_.resize(Tensor(shape, dtype).bytes());
    const Tensor all(shape, dtype, staging_.data());
    for (int64_t row = 0; const StoredTensor& piece : pieces) {
      const Tensor to = all.slice(0, std::exchange(row, row + piece.shape[0]), piece.shape[0]);
      if (dtype == kU8) {
        std::ranges::copy(piece.bytes, static_cast<char*>(to.data()));
      } else {
        check(host_copy(&device_.context, view_of(piece), to, nullptr), host_last_error);
      }
      release_pages(piece.bytes);
    }
    return all;
  }

  Weights place(const std::vector<StoredTensor>& pieces, int64_t depth, int64_t experts) {
    // Under f32, 16-bit weights are widened as they are read, which changes no result.
    const DLDataType stored = view_of(pieces[0]).dtype();
    const bool alike =
        std::ranges::count(pieces, pieces[0].type, &StoredTensor::type) == std::ssize(pieces);
    require(stored != kU8 || dtype_ == kF32, "quantized weights need --dtype f32");
    Weights made{
        stack(pieces, dtype_ == kF32 && alike ? stored : dtype_), {}, format_of(pieces[0])};
    if (experts > 0 && made.values.shape().size() == 2) made.values = made.values.split(0, experts);

    // A GPU reads plain weights as they are.
    const bool on_cpu = device_.type == kDLCPU;
    const auto outline = [&](const std::vector<int64_t>& shape, DLDataType dtype) {
      return Tensor(shape, dtype, nullptr, device_.type);
    };
    if (!made.is_quantized() && (experts > 0 || !on_cpu)) {
      made.values = device_.upload(made.values);
    } else if (!on_cpu) {
      made.values = stage_on_device(made.values);
    }
    if (made.is_quantized() && experts > 0) {
      pack(made, llm_linear_experts_quantized_packed_size, llm_linear_experts_quantized_pack,
           llm_linear_experts_quantized_defaults(), outline({1, 1, depth}, dtype_), made.values,
           outline({1, 1}, kI64));
    } else if (made.is_quantized()) {
      pack(made, llm_linear_quantized_packed_size, llm_linear_quantized_pack,
           llm_linear_quantized_defaults(), outline({1, depth}, dtype_), made.values);
    } else if (experts == 0 && on_cpu) {
      pack(made, llm_linear_packed_size, llm_linear_pack, llm_linear_defaults(),
           outline({1, depth}, dtype_), made.values);
    }
    release_pages(pieces[0].bytes);
    return made;
  }

  // The result is valid until the next.
  Tensor stage_on_device(const Tensor& values) {
    if (values.bytes() > staged_bytes_) {
      device_.release(staged_);
      staged_ = device_.allocate(staged_bytes_ = values.bytes());
    }
    device_.copy_in(staged_, values.data(), values.bytes());
    return {values.shape(), values.dtype(), staged_, device_.type};
  }

  void pack(Weights& weights, auto size_function, auto pack_function, auto defaults,
            const auto&... inputs) {
    const auto params = params_for(weights, defaults);
    size_t bytes = 0;
    check(size_function(inputs..., &bytes, &params));
    void* memory = device_.allocate(bytes);
    check(pack_function(&device_.context, inputs..., memory, bytes, &params));
    weights.values = {weights.values.shape(), weights.values.dtype(), nullptr, device_.type};
    weights.packed = memory;
  }

  Checkpoint& checkpoint_;
  Device& device_;
  DLDataType dtype_;
  std::vector<char> staging_;
  void* staged_ = nullptr;  // on a GPU
  size_t staged_bytes_ = 0;
};
