// Which of a stage's loops index the stages that it reads.
#pragma once

#include "dsl/internal/ir/nest.h"

namespace halyard::internal {

// For each axis of a stage: the consumer's loop that every read has as its index there, by itself
// and perhaps through the stages between. It is "" where there is no such loop.
using IndexingLoops = std::map<std::string, std::vector<std::string>>;

// Has an entry for the consumer, and for each stage that it reads, directly or not.
IndexingLoops indexing_loops(const Nest& nest, const Stage& consumer);

// The index with 0 for each quotient, which is the same for several iterations.
Expr without_quotients(const Expr& index);

// Whether an index steps along this loop by as much as the stage's reductions cover, so that no two
// iterations read the same element.
bool steps_past_reductions(const Stage& stage, const Expr& index, const std::string& loop);

// How the elements that two iterations of a consumer's loop need of a stage compare.
class Sharing {
 public:
  enum class Elements : uint8_t { same, overlapping, distinct };

  Sharing(const Nest& nest, const Stage& consumer);
  // For a loop as it is scheduled. A loop that runs once counts as distinct.
  Elements along(const std::string& producer, const Level& loop) const;
  Elements along(const std::string& producer, const std::string& axis) const;

 private:
  using ByLoop = std::map<std::string, Elements>;
  ByLoop of_index(const Stage& stage, const Expr& index) const;

  std::set<std::string> counted_;                    // the consumer's loops that run more than once
  std::map<std::string, std::vector<ByLoop>> axes_;  // by stage
  std::string consumer_;
};

}  // namespace halyard::internal
