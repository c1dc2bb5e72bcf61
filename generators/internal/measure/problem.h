// One call of an operator, without its data: all that another process or machine needs to make it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dsl/dtype.h"
#include "runtime/call.h"

namespace halyard::internal {

struct Problem {
  struct Tensor {
    DType dtype;
    std::vector<int64_t> shape;

    // Throws if that is more than any memory has.
    int64_t bytes() const;
    bool operator==(const Tensor&) const = default;
  };

  runtime::Signature signature;
  std::vector<std::optional<Tensor>> tensors;  // parallel to the signature's
  std::vector<int64_t> params;                 // the struct, word by word, with no address in it
  bool packed = false;

  // Of all its tensors.
  double bytes() const;
};

// The arguments of the problem's C function. The tensors are on the CPU, and have no data yet.
class CallArguments {
 public:
  // The problem must outlive it.
  explicit CallArguments(const Problem& problem);
  CallArguments(const CallArguments&) = delete;
  CallArguments& operator=(const CallArguments&) = delete;

  // Throws if the runtime refuses them. Outputs that the problem lacks are inferred.
  runtime::Call describe() const;
  void set_packed(const void* memory);

  std::vector<DLTensor> tensors;  // parallel to the signature's
  std::vector<const DLTensor*> in_order;
  std::vector<int64_t> params;

 private:
  const Problem& problem_;
};

}  // namespace halyard::internal
