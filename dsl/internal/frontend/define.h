#pragma once

#include "dsl/internal/ir/definition.h"

namespace halyard::internal {

// Runs an operator's function for one variant.
Definition define(const std::string& name, const std::function<void(Op&)>& algorithm,
                  const Variant& variant);

}  // namespace halyard::internal
