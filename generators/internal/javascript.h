// The JavaScript module that goes with a library for WebAssembly, and its TypeScript declarations.
#pragma once

#include "dsl/internal/ir/interface.h"

namespace halyard::internal {

struct JavaScript {
  std::string module, declarations;
};

struct LibraryOperator;
JavaScript javascript_for_operators(const std::string& name,
                                    const std::vector<LibraryOperator>& ops);

struct NamedType {
  std::string name;
  DType dtype;
};
JavaScript javascript_for_model(const std::string& name, const std::vector<NamedType>& inputs,
                                const std::vector<NamedType>& outputs);

}  // namespace halyard::internal
