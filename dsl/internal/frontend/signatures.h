// An operator's signature, for people and for bindings.
#pragma once

#include "dsl/internal/ir/interface.h"

namespace halyard::internal {

// rmsnorm(x[..., N], weight[N]; eps=1e-06) -> y[..., N]
std::string signature_line(const Interface& op);

// "f32 or T; may be x itself", and so on.
std::string tensor_notes(const Interface& op, int t);
// "T is f32, f16 or bf16", or "" if no tensor has it.
std::string type_notes(const Interface& op);

// The table behind NAME_signatures().
std::string signatures_json(const std::vector<Interface>& ops);

}  // namespace halyard::internal
