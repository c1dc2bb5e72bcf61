// One operator as a Python function.
#pragma once

#include "python/bindings/arrays.h"
#include "python/bindings/engines.h"

namespace halyard::python {

class Function {
 public:
  // `signature` is a halyard._signature.Signature.
  Function(std::shared_ptr<Engine> engine, int32_t op, nb::handle signature);

  // The caller keeps the old one alive, for the calls that are under way.
  void use(std::shared_ptr<Engine> engine) { engine_ = std::move(engine); }

  nb::object call(const nb::tuple& args, const nb::dict& kwargs) const;
  // The shape and type of each pure output.
  nb::list shapes(const nb::args& args, const nb::kwargs& kwargs) const;
  // A Packed for each constant input.
  nb::list pack(const nb::args& args, const nb::kwargs& kwargs) const;

 private:
  enum class Role : uint8_t { input, inout, output, real, integer, boolean, choice };

  struct Argument {
    nb::object name, title;
    Role role;
    int position;  // among the C function's tensors, or -1
    int word;      // in its params, or -1
    int length;    // of a list, or 0
    std::vector<std::string> choices;
    bool constant;
  };
  class Call;

  std::shared_ptr<Engine> engine_;
  int32_t op_;
  std::string name_;
  std::vector<Argument> arguments_;  // as Python takes them, and then the pure outputs
  size_t first_output_ = 0;
  int packed_word_;  // in the params, or -1
  std::vector<size_t> results_;
  std::vector<int64_t> defaults_;
};

}  // namespace halyard::python
