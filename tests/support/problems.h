// Inputs for the built-in operators, and their answers in float64.
#pragma once

#include <algorithm>

#include "tests/support/values.h"

namespace halyard::test {

using Names = std::vector<std::string>;

inline Names operator+(Names a, const Names& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

// Each family has its problems and its reference in files of its own.
inline const Names kFusedOperators = {
    "rope",    "rope_qk",     "rope_2d",     "cache_write", "modulate_fused",    "gate_add",
    "rmsnorm", "rmsnorm_bwd", "add_rmsnorm", "layernorm",   "layernorm_modulate"};
inline const Names kPlainOperators = {
    "relu",   "silu", "gelu",      "silu_mul",  "add",    "mul",    "softmax", "log_softmax",
    "argmax", "mean", "batchnorm", "embedding", "concat", "repeat", "copy",    "reduce_sum"};
inline const Names kWindowOperators = {"conv2d", "maxpool2d", "avgpool2d"};
inline const Names kImageOperators = {"group_norm", "conv_transpose2d", "resize"};
inline const Names kProductOperators = {"linear", "matmul", "attention", "attention_stacked"};
inline const Names kQuantizedOperators = {"linear_quantized", "embedding_quantized",
                                          "linear_experts", "linear_experts_quantized"};
inline const Names kServingOperators = {"attention_paged", "topk", "sample"};

inline const Names kTensorCoreOperators = {
    "linear",          "matmul",           "conv2d",         "attention",
    "attention_paged", "linear_quantized", "linear_experts", "linear_experts_quantized"};

inline const Names kGpuOperators = kFusedOperators + kPlainOperators + kWindowOperators +
                                   kImageOperators + kProductOperators + kQuantizedOperators +
                                   kServingOperators;
inline const Names kOperators = kGpuOperators + Names{"rope_table"};

inline bool is_among(const Names& names, const std::string& name) {
  return std::ranges::count(names, name) > 0;
}

// The settings that all of an operator's problems share, so that no other kernel need be compiled.
inline std::map<std::string, std::string> settings_for(const std::string& op) {
  if (op.ends_with("_quantized")) return {{"format", "q4_0"}};
  return {};
}

struct Problem {
  std::string op;
  Tensors inputs;
  Params params = {};            // a boolean or a choice is its number; a list is "stride[0]", ...
  bool on_matrix_unit = false;   // which takes attention's weights in bf16
  bool on_tensor_cores = false;  // which take those, and decoded weights, in 16 bits

  double param(const std::string& name, double fallback = 0) const;
  int64_t whole(const std::string& name, int64_t fallback = 0) const;
  std::string label() const;
};

// Odd, tiny and empty sizes, and each parameter and optional input. The first is a plain one with
// several rows, tails in every loop, and the defaults.
std::vector<Problem> problems_for(const std::string& op, DType dtype);

// The default schedules cut loops into blocks of these sizes.
inline constexpr std::array<int64_t, 22> kBlockSizes = {4,   6,   8,   12,  14,   16,  24,  28,
                                                        32,  48,  64,  96,  128,  192, 240, 256,
                                                        264, 384, 512, 544, 1024, 1056};
// Small ones, in which each loop of each path in turn has this extent.
std::vector<Problem> problems_with_extent(const std::string& op, DType dtype, int64_t extent);

// With the widths of real models, and few rows.
std::vector<Problem> real_problems(const std::string& op, DType dtype);

// For kTensorCoreOperators: with rows of whole vectors, and sizes for each of their tiles.
std::vector<Problem> aligned_problems(const std::string& op, DType dtype);

// Convolutions of an image of this height, whose scratch memory would be tens of megabytes.
std::vector<Problem> tall_convolutions(DType dtype, int64_t height);

// A plain one with this many rows, or tokens, of about this many elements.
Problem problem_of_size(const std::string& op, DType dtype, int64_t rows, int64_t width);

// Plain loops that share nothing with the operators' definitions.
Tensors reference(const Problem& problem);

}  // namespace halyard::test
