// Named arguments, laid out as an operator's C function takes them.
#pragma once

#include "dsl/callable.h"
#include "dsl/internal/ir/interface.h"
#include "runtime/call.h"

namespace halyard::internal {

struct FlatArguments {
  std::vector<const DLTensor*> tensors;  // null where one was not given
  std::vector<int64_t> params;           // the params struct, word by word
};

FlatArguments flatten(const Interface& op, const std::vector<Argument>& arguments);

// Throws if the runtime refuses their types, shapes or parameters.
struct Described {
  Described(const Interface& op, const std::vector<Argument>& arguments, runtime::Outputs outputs);

  FlatArguments flat;
  runtime::Call call;
};

}  // namespace halyard::internal
