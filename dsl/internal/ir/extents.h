// How much of a stage is computed at a time, for people to read. The back ends work out their own
// regions.
#pragma once

#include "dsl/internal/ir/nest.h"

namespace halyard::internal {

class Extents {
 public:
  explicit Extents(const Nest& nest) : nest_(nest) {}

  // How often each of a stage's loops runs, in one iteration of the loop that it is computed at.
  std::map<std::string, Expr> of_loops(const Stage& stage);

 private:
  using Sizes = std::map<std::string, Expr>;
  using Fixed = std::set<std::string>;  // loops that stay in one iteration

  Fixed fixed_for(const Stage& stage, const Fixed* among = nullptr) const;
  const Sizes& region(const Stage& stage, const Fixed& fixed);
  Sizes spans(const Stage& stage, const Fixed& fixed);

  const Nest& nest_;
  std::map<std::pair<std::string, Fixed>, Sizes> regions_;
};

}  // namespace halyard::internal
