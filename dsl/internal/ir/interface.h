// An operator as its callers see it: the runtime's table, and the words that go with it.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "dsl/dtype.h"

namespace halyard::internal {

struct Interface {
  // These two lists are parallel to the signature's.
  struct Tensor {
    std::string name, shape;
    bool after_params = false;
    std::string below = {};  // of indices that have a range, as an expression of Python's
  };
  struct Param {
    std::string name, doc;
    std::vector<std::string> choices;
    // An element of a list is called "stride[0]", and the first has the list's name and length.
    std::string list = {};
    int length = 0;

    const std::string& title() const { return list.empty() ? name : list; }
  };
  // What an operator has a kernel for each value of, in the order of the Key.
  struct Selector {
    std::string name;
    std::vector<std::string> values;
  };

  std::string name, doc;
  bool relaxes_order = false;
  runtime::Signature signature{};
  std::vector<Tensor> tensors;
  std::vector<Param> params;
  std::vector<Selector> selectors;
  // Of a registered operator: its signature for each value of the parameter `signature.form`.
  std::vector<runtime::Signature> forms;

  // The required tensors, in the order of the C function: what is read, then what is only written.
  std::vector<int> arguments() const;
  std::vector<std::string> constants() const;
  // Whether any tensor has this type variable.
  bool uses_type(int variable) const;
  // What a variable may be when T is `t`.
  std::vector<DType> allowed_types(int variable, DType t) const;
  double fallback(int param) const;
  // "1e-06", "false", "default", "unset"; for the first of a list, "1,1".
  std::string fallback_text(int param) const;
};

// Which of an operator's kernels is meant.
struct Variant {
  DType dtype = f32;  // T
  // Other type variables and `variant` parameters, by name. The rest have their defaults.
  std::map<std::string, std::string> settings;
  bool strided = false;
  std::map<std::string, int> sizes = {};  // those of Op::size that a schedule has set
  bool falls_back = false;                // the algorithm is that of the last path

  bool is_packed() const;
};

// The names of the selectors that Op::path and a constant input add.
inline const std::string kPathName = "path", kPackedName = "packed";

bool is_among(const runtime::Signature& signature, std::span<const runtime::Signature> forms);

// Every kernel that calls with this T and these settings could need.
std::vector<Variant> variants_of(const Interface& op, const Variant& fixed);
Variant variant_of(const Interface& op, runtime::Key key);
// "bf16, Table=f32, interleaved=true"
std::string to_text(const Interface& op, const Variant& variant);

}  // namespace halyard::internal
