// Beside pointwise nodes, these are all that most of ONNX's operators are made of. Each has a
// generated kernel for every type and target, and is precomputed if its inputs are constant.
#pragma once

#include "dsl/graph/internal/node.h"

namespace halyard::graph::internal {

// 0, 1, ... n - 1, in i64.
Value counting(const Dim& n);

Value concatenated(std::vector<Value> parts, int64_t along);

// y[i...] = table[index[i...], i...]. The index and the table's other axes broadcast to each other.
// An index that is not from 0 up to the table's first size stops a run.
Value gathered(const Value& table, const Value& index);

// Along the last axis, which a reduction leaves with one element.
Value reduced(const std::string& kind, const Pointwise& merge, const Value& identity,
              const Value& x);
Value scanned(const std::string& kind, const Pointwise& merge, const Value& identity,
              const Value& x);

// A copy of data, which is [A, M, I], in which y[a, index[a, k, i], i] is updates[a, k, i]. With a
// `merge`, that joins each update to what is there.
Value scattered(const Value& data, const Value& index, const Value& updates,
                const Pointwise* merge = nullptr, const std::optional<Value>& identity = {});

// `step` is given the states and an element of each sequence, and gives the next states. The states
// have one shape, and the sequences have their first axis in common. The result has all states that
// there were, as [steps + 1, states, ...].
using Step = std::function<std::vector<Value>(const std::vector<Value>& states,
                                              const std::vector<Value>& elements)>;
Value recurrence(const std::vector<Value>& initial, const std::vector<Value>& sequences,
                 const Step& step);

// If each element is a constant plus a multiple of its index along each axis: that constant as the
// offset, and those multiples as the strides.
struct Affine {
  Dim offset;
  Dims strides;

  // The least and the largest element of a tensor that is not empty, unless a stride may have
  // either sign.
  std::optional<std::array<Dim, 2>> range(const Dims& shape) const;
};
std::optional<Affine> as_affine(const Value& value);

}  // namespace halyard::graph::internal
