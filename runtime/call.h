// One call of an operator, from its arguments to its kernel: describe(), check_memory(), run().
#pragma once

#include <array>
#include <bit>
#include <span>

#include "runtime/backend.h"
#include "runtime/kernel.h"
#include "runtime/message.h"
#include "runtime/signature.h"

namespace halyard::runtime {

// A tensor as the algorithm sees it: the axes behind `...`, then every declared axis. Strides count
// elements, and are 0 on an axis that is broadcast or has one element.
struct View {
  const DLTensor* tensor;  // null if absent
  char* data;
  uintptr_t origin;  // OpenCL has no addresses, so `data` counts from this made-up one; otherwise 0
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
  int viewed_rank = -1;  // of the tensors that are seen along an axis, which must agree
  int inner_axes = 0;    // how many of the caller's axes are inside one that a view moves
  Key key = 0;
  bool in_place = false;
  const void* packed = nullptr;  // stands in for the signature's constant

  const char* name(int tensor) const { return signature.text(signature.tensors[tensor].name); }
  const char* subject() const { return signature.text(signature.name); }
  Message error() const { return Message(subject()); }

  double constant(Id id) const { return std::bit_cast<double>(signature.constants[id]); }
  double evaluate(Id id) const {
    const Node& node = signature.nodes[id];
    if (node.opcode == Opcode::symbol) return symbols[node.a];
    return node.opcode == Opcode::constant ? constant(node.a) : evaluate(node);
  }
  double evaluate(const Node& node) const;
  bool divides_by_zero(Id node) const;
  // Appends " (S=9, P=4)": the symbols that an expression depends on.
  Message& add_symbols(Message& message, Id node) const;
};

// A bit for each symbol that an expression depends on.
uint64_t symbols_in(const Signature& signature, Id id);

// Of an operator's signatures, the one that these parameters ask for.
const Signature& form_of(std::span<const Signature> forms, const void* params);

enum class Outputs : bool { inferred, given };

// Reads the parameters and matches types and shapes against the signature. Touches no tensor's
// data. `tensors` are the function's, in order; `params` is its struct, or null.
halyard_status describe(Call& call, const DLTensor* const* tensors, const void* params, Outputs);

// The shape that the caller must give an output, after describe().
halyard_shape output_shape(const Call& call, int tensor);

// The back end that the tensors' device picks, after describe(). They must all be on one.
halyard_status find_backend(const Call& call, Backend& backend);

// A copy of the caller's context, which may be null, or older or newer than ours.
halyard_status read_context(const char* subject, const halyard_context* given,
                            halyard_context& context);

class Gpu;

// Checks pointers and overlaps; and, without a GPU, the values of index tensors.
halyard_status check_memory(Call& call, Gpu* gpu = nullptr);

// That last part alone.
halyard_status check_indices(const Call& call);

// The same for the inputs that can be packed, where the others need no data.
halyard_status check_memory_of_constants(Call& call, Gpu* gpu);

halyard_status check_workspace_size(const Call& call, const halyard_context& context,
                                    size_t needed);
// The bytes of the workspace or of packed weights must be those of no tensor that has been located.
halyard_status check_apart(const Call& call, const char* title, uintptr_t address, size_t bytes);

// Whether there is nothing to write, so that no kernel is needed.
bool is_empty(const Call& call);

// Calls the kernel, once for each part of the rows.
halyard_status run(const Call& call, Kernel kernel, Host& host);
// For the first part alone.
halyard_status run_once(const Call& call, Kernel kernel, Host& host);
// Calls it once for all of them and with no data, for a host that will stop it at its plan.
halyard_status rehearse(const Call& call, Kernel kernel, Host& host);

}  // namespace halyard::runtime
