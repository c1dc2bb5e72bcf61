// Sizes as tensors, and tensors as sizes.
#pragma once

#include "dsl/graph/internal/node.h"

namespace halyard::graph::internal {

// The symbols of a graph that are not the sizes of its inputs.
struct Scope {
  // A symbol that a run reads from a tensor.
  struct Reading {
    Dim symbol;
    Value element;
    Dim most;
  };

  static std::shared_ptr<Scope> make();
  // Throws if their graph is gone.
  static std::shared_ptr<Scope> of(const Symbols& symbols);

  // How many runs of the loaded model there have been.
  Dim count_of_runs();

  std::shared_ptr<Symbols> symbols;
  std::vector<Reading> readings;        // of results, in the order of their stages
  std::vector<Reading> input_readings;  // of inputs, which are known before any step
  std::optional<Dim> runs;
  uint32_t seeds = 0;  // how many random nodes have been given one
};

// A small tensor of these elements, which is a constant if they are fixed. For f32 they are bits.
Value sizes_value(const Dims& shape, const Dims& elements, DType dtype = i64);
inline Value size_value(const Dim& size, DType dtype = i64) {
  return sizes_value({}, {size}).cast(dtype);
}
// The elements of a small tensor, if they need no run to find them.
std::optional<Dims> known_sizes(const Value& value);
// The elements of a tensor of whole numbers. What depends on data becomes a reading.
Dims read_sizes(const Value& value);
// The same for one element, which the graph knows to be from 0 to `most`.
Dim read_count(const Value& element, const Dim& most);

// Shape arithmetic. Each gives nothing if its inputs are no sizes, or if it has no such form.
std::optional<Value> apply_to_sizes(const Pointwise& function, DType dtype, const Dims& shape,
                                    const std::vector<Value>& inputs);
std::optional<Value> converted_sizes(const Value& value, DType dtype);

}  // namespace halyard::graph::internal
