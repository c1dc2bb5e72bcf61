// The stages that are computed inside a thread block: in a thread's registers, in the fragments of
// a warp, or in shared memory.
#pragma once

#include "dsl/internal/gpu/code.h"
#include "dsl/internal/gpu/layout.h"

namespace halyard::internal::gpu {

// An element of such a stage, as a thread at these loops names it.
struct Element {
  Read read;
  const Bindings* loops;
};

class LocalMemory {
 public:
  LocalMemory(const Layout& layout, Code& code) : layout_(layout), code_(code) {}

  // Gives a stage its array in registers.
  void allocate(const Stage& stage);

  // Neighbours in shared memory go in one instruction.
  Index load(const std::vector<Element>& elements);
  void store(const std::vector<Element>& elements, const Index& values, const Index& predicates);

  // In shared memory, in bytes.
  Expr address(const Element& element) const;
  // How many of the elements from this one on lie in one aligned vector of shared memory, or 1.
  int vector_at(const std::vector<Element>& elements, size_t first) const;

 private:
  const Stage& stage_of(const Element& element) const {
    return layout_.nest.stage(element.read.name);
  }
  Index offsets(const Element& element) const;
  Expr position(const Element& element) const;
  Expr shared_position(const Element& element, int count) const;
  Expr load_fragment(const Element& element);

  // Where a lane finds an element of fragments. Unless it is -1, `neighbour` says which of the
  // eight that it wants of a row this is: then the four lanes of the row exchange theirs.
  struct Slot {
    Expr index;
    int neighbour = -1;
  };
  Slot slot_of(const Element& element) const;

  const Layout& layout_;
  Code& code_;
  std::map<std::string, std::string> arrays_;  // by stage
};

// To and from what a stage keeps in memory.
Expr encoded(const Stage& stage, const Expr& value);
Expr decoded(const Stage& stage, const Expr& stored);

}  // namespace halyard::internal::gpu
