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
inline const Names kPlainOperators = {"relu",      "silu",      "gelu",        "silu_mul", "add",
                                      "mul",       "softmax",   "log_softmax", "argmax",   "mean",
                                      "batchnorm", "embedding", "concat",      "repeat",   "copy"};
inline const Names kWindowOperators = {"conv2d", "maxpool2d", "avgpool2d"};
inline const Names kProductOperators = {"linear", "matmul", "attention", "attention_stacked"};

inline const Names kGpuOperators =
    kFusedOperators + kPlainOperators + kWindowOperators + kProductOperators;
inline const Names kOperators = kGpuOperators + Names{"rope_table"};

inline bool is_among(const Names& names, const std::string& name) {
  return std::ranges::count(names, name) > 0;
}

struct Problem {
  std::string op;
  Tensors inputs;
  Params params = {};  // a boolean or a choice is its number; a list is "stride[0]", ...

  double param(const std::string& name, double fallback = 0) const;
  int64_t whole(const std::string& name, int64_t fallback = 0) const;
  std::string label() const;
};

// Odd, tiny and empty sizes, and each parameter and optional input. The first is a plain one with
// several rows, tails in every loop, and the defaults.
std::vector<Problem> problems_for(const std::string& op, DType dtype);

// A plain one with this many rows, or tokens, of about this many elements.
Problem problem_of_size(const std::string& op, DType dtype, int64_t rows, int64_t width);

// Plain loops that share nothing with the operators' definitions.
Tensors reference(const Problem& problem);

}  // namespace halyard::test
