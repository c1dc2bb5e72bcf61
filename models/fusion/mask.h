// What the masks that exporters build mean to attention.
#pragma once

#include <cmath>

#include "dsl/graph/internal/node.h"

namespace halyard::graph::internal {

// Each tensor is [B, H, Sq, Sk].
struct Mask {
  // For a tensor that is added to the scores.
  static Mask of_bias(const Value& bias);
  // For a condition that picks between a score and `fill`.
  static Mask of_condition(const Value& condition, bool keeps, double fill, DType dtype);

  // If it is causal: a query sees the keys up to its own place plus this, which is 0 or Sk - Sq.
  std::optional<Dim> shift = {};
  std::optional<Value> kept = {};  // true for the other scores that are not masked
  double fill = -INFINITY;         // for those that are
  bool replaces = false;           // the score, rather than being added to it
  std::optional<Value> bias = {};
};

}  // namespace halyard::graph::internal
