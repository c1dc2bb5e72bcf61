// A cost model for the CPU, which needs no compilation. It is good for ranking one operator's
// schedules, not for predicting a time.
#pragma once

#include "dsl/internal/ir/nest.h"

namespace halyard::internal {

// In cycles. `sizes` has a value for each of the signature's symbols.
double estimate_cost(const Nest& nest, std::span<const double> sizes, int threads);

}  // namespace halyard::internal
