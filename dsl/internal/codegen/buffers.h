// A kernel's arguments, as Halide parameters. runtime/launch.cpp fills them in.
#pragma once

#include "dsl/internal/ir/definition.h"

namespace halyard::internal {

// A call of one of the functions in runtime/hooks.cpp that take the frame.
Expr call_runtime(Halide::Type type, const std::string& name, Index arguments);

struct OptionalBuffer {
  Expr present, absent_value;
};

class Buffers {
 public:
  Buffers(const Definition& definition, const Halide::Target& target, bool column_major = false);

  // Every symbol and tensor. Halide adds the context before them and the stores after.
  std::vector<Halide::Argument> arguments() const;
  // Replaces the symbols of an expression with the parameters.
  Expr bind_symbols(const Expr& e) const;
  Expr symbol(runtime::Id id) const { return bind_symbols(definition_.symbol(id)); }
  // The parameter itself, whatever the kernel may assume of it.
  Expr argument(const std::string& symbol) const;
  // Whether a variable is one that bind_symbols() gives.
  bool is_argument(const std::string& variable) const;

  const Halide::Parameter& input(int t) const { return inputs_[t]; }
  // Tells Halide what the runtime guarantees of a tensor's buffer.
  void constrain(Halide::Parameter buffer, int t) const;
  // Innermost first, with `...` taken apart.
  Index coordinates(int t, const Index& index) const;

  Expr load_stored(int t, const Index& index) const;
  // Widened. An optional input is loaded like any other, until guard_loads().
  Expr load(int t, const Index& index) const;
  // The inputs that are optional, and those that a stage's condition reads: Halide may test that
  // even when the stage's loops, and the tensor, are empty.
  std::map<std::string, OptionalBuffer> guarded_inputs(const std::vector<Stage>& stages) const;
  // Of an axis of coordinates(), as the runtime gives it.
  Expr stride(int t, int axis) const;
  // From the start of the tensor, in elements.
  Expr offset(int t, const Index& index) const;

 private:
  const Definition& definition_;
  Halide::Target target_;
  bool column_major_;
  std::vector<Halide::Parameter> symbols_, inputs_;
};

}  // namespace halyard::internal
