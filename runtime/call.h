// One call of an operator, from its arguments to its kernel: describe(), check_memory(), launch().
#pragma once

#include <array>
#include <bit>

#include "runtime/kernel.h"
#include "runtime/message.h"
#include "runtime/signature.h"

namespace halyard::runtime {

// A tensor as the algorithm sees it: the axes behind `...`, then every declared axis. Strides count
// elements, and are 0 on an axis that is broadcast or has one element.
struct View {
  const DLTensor* tensor;  // null if absent
  char* data;
  Element element;
  int rank;
  bool empty;
  bool nested;            // each stride is larger than all that the axes inside it span
  int64_t lowest, count;  // the offset of the lowest element, and how many from it to the highest
  std::array<int64_t, kMaxRank + 2> extent, stride;
};

// Left uninitialised on purpose: clearing it would cost more than the checks do.
struct Call {
  explicit Call(const Signature& s) : signature(s) {}

  const Signature& signature;
  std::array<View, kMaxTensors> views;
  std::array<double, kMaxSymbols> symbols;
  std::array<Element, kMaxTypeVariables> types;
  int row_rank = -1;  // how many axes `...` stands for
  std::array<int64_t, kMaxRank> row_extent;
  Key key = 0;
  bool in_place = false;

  const char* name(int tensor) const { return signature.text(signature.tensors[tensor].name); }
  Message error() const { return Message(signature.text(signature.name)); }

  double constant(Id id) const { return std::bit_cast<double>(signature.constants[id]); }
  double evaluate(Id id) const {
    const Node& node = signature.nodes[id];
    if (node.opcode == Opcode::symbol) return symbols[node.a];
    return node.opcode == Opcode::constant ? constant(node.a) : evaluate(node);
  }
  double evaluate(const Node& node) const;
  // Appends " (S=9, P=4)": the symbols that an expression depends on.
  Message& add_symbols(Message& message, Id node) const;
};

enum class Outputs : bool { inferred, given };

// Reads the parameters and matches types and shapes against the signature. Touches no tensor's
// data. `tensors` are the function's, in order; `params` is its struct, or null.
halyard_status describe(Call& call, const DLTensor* const* tensors, const void* params, Outputs);

// The shape that the caller must give an output, after describe().
halyard_shape output_shape(const Call& call, int tensor);

// Checks devices, pointers, overlaps and the values of index tensors.
halyard_status check_memory(Call& call);

// Whether there is nothing to write, so that no kernel is needed.
bool is_empty(const Call& call);

halyard_status launch(const Call& call, Kernel kernel, const halyard_context* context);
halyard_status workspace_size(const Call& call, Kernel kernel, const halyard_context* context,
                              size_t* bytes);

}  // namespace halyard::runtime
