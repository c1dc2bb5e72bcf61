// Which of a stage's loops index the stages that it reads.
#pragma once

#include "dsl/internal/ir/nest.h"

namespace halyard::internal {

// For each axis of a stage: the consumer's loop that every read has as its index there, by itself
// and perhaps through the stages between. It is "" where there is no such loop.
using IndexingLoops = std::map<std::string, std::vector<std::string>>;

// Has an entry for the consumer, and for each stage that it reads, directly or not.
IndexingLoops indexing_loops(const Nest& nest, const Stage& consumer);

}  // namespace halyard::internal
