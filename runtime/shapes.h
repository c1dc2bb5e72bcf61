// Matches a tensor's shape against the signature, which fills in its view and the dimensions that
// it is the first to have.
#pragma once

#include "runtime/call.h"

namespace halyard::runtime {

halyard_status match_shape(Call& call, int tensor);

// For an absent input, or an output that is only being asked about: the shape that it would have.
halyard_status imagine_shape(Call& call, int tensor);

// Before any is matched: decides the sizes that an input which broadcasts is the first to mention,
// from all such inputs.
void broadcast_together(Call& call);

}  // namespace halyard::runtime
