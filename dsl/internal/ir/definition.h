// What running an operator's function leaves behind, for one variant.
#pragma once

#include "dsl/internal/ir/interface.h"
#include "dsl/internal/ir/stage.h"

namespace halyard {
class Op;
}

namespace halyard::internal {

// The symbol for the number of rows, which is all of `...`.
inline const std::string kRowsName = "rows";

// An input or output as the algorithm sees it. These are parallel to the signature's tensors.
struct Operand {
  std::string name;
  DType dtype;  // i64 for an index tensor
  Index extents;
  double absent = 0;
  Expr low, high;  // of an index tensor's values: [low, high]
};

// Something that must hold of the sizes, for the kernel to stay inside its tensors.
struct Precondition {
  Expr condition;
  std::string refusal;
};

// The refusal of one that does not hold, or an empty string.
Expr refusal(const std::vector<Precondition>& preconditions);

struct Migration;

struct Definition {
  Interface interface;
  std::function<void(Op&)> algorithm;
  Variant variant;  // with every setting filled in
  runtime::Key key = 0;
  Halide::Type real;  // the type that it computes in
  std::vector<Operand> operands;
  std::vector<Stage> stages;  // each after those that it reads
  std::vector<Precondition> preconditions;
  bool allows_int8 = false;
  bool is_ever_in_place = true;          // false where only Halyard's own code makes the outputs
  Expr path_condition;                   // that every call of this kernel meets, if any
  const Migration* migration = nullptr;  // for schedule files from before its stages changed

  const runtime::TensorSpec& spec(int t) const { return interface.signature.tensors[t]; }
  // The input or inout that a read of this name refers to, or -1.
  int readable(const std::string& name) const;
  // The input that a stored tensor may share its memory with, or -1.
  int aliased_input(int t) const;
  // With the constant for each `size == n` of the path's condition.
  Expr on_path(const Expr& e) const;
  // min(size, n), if that condition has `size <= n`.
  Expr bounded_on_path(const Expr& size) const;
  // What a read of an input gives.
  Halide::Type value_type(int t) const;
  Expr symbol(runtime::Id id) const;
};

}  // namespace halyard::internal
