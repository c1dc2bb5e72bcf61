// The terms that a reduction takes: those of its loop between two bounds, which may depend on its
// other loops and on tensors.
#pragma once

#include "dsl/internal/ir/nest.h"

namespace halyard::internal {

class TermRange {
 public:
  // Finds the bounds among the terms of the stage's condition.
  TermRange(const Nest& nest, const Stage& stage, const Axis& loop);

  Expr first, end;  // for one element of the stage
  Expr others;      // the rest of the condition, if any

  // Over the rows of a tile from `low` to `high`, where the stage is in tiles. `some` has the terms
  // that any of those rows takes, and `all` has only terms that they all take.
  struct Span {
    Expr first, end;
  };
  Span some(const Expr& low, const Expr& high) const;
  Span all(const Expr& low, const Expr& high) const;

  const Axis* row = nullptr;  // the stage's axis within a tile

 private:
  Expr extreme(const Expr& bound, bool largest, const Expr& low, const Expr& high,
               const Expr& unknown) const;

  const Nest& nest_;
  Expr extent_;
};

}  // namespace halyard::internal
