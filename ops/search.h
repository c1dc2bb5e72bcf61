// Searches that need no sorting, for operators whose work depends on their data.
#pragma once

#include "dsl/op.h"

namespace halyard {

// In this form, a reduction's condition is tested outside the loops that it does not depend on.
inline Expr as_bound(const Expr& condition) { return 0 < select(condition, 1, 0); }

// A value at an index of a row.
using RowValues = std::function<Expr(const Expr& row, const Expr& index)>;

// The searches go through a row in blocks of this many values.
constexpr int kSearchBlock = 64;

// The running total of each row of terms, which are not negative. It is kept for each block, so a
// search takes one step for each block, and one for each term of a single block.
class RunningTotal {
 public:
  // With `may_count`, the blocks for which that is false are not read.
  RunningTotal(const Op& op, const Loop& row, Expr length, RowValues term,
               const RowValues& may_count = {});

  // Each of these defines stages, so call it once. The first gives a stage with the rows' totals.
  Tensor totals(const Loop& row);
  // For each index of `loops`: the first position at which the total of a row is above `target`.
  // If there is none, it is the last position whose term is not 0.
  Expr first_above(const Index& loops, const Expr& row, const Expr& target);

 private:
  Op op_;
  Expr length_, blocks_;
  RowValues term_;
  Tensor sums_;
};

// Keys are uint32. This is a stage that has the largest one of each block of a row.
Tensor largest_keys(Op& op, const Loop& row, const Expr& length, const RowValues& key);

// Radix selection (Alabi et al., JEA 2012) of the key at which the weights, added up from the
// largest key down, pass a target.
struct Selection {
  Expr length;
  RowValues key, weight;
  Tensor largest;  // from largest_keys()
  Expr target;
  Expr least = Expr(0U);                 // a key that the result is known to reach
  Expr enabled = Halide::cast<bool>(1);  // otherwise nothing is read, and the key is 0
};
struct Selected {
  Expr key, above;  // the second is the weight of the larger keys
};
Selected radix_select(Op op, const Loop& row, const Selection& selection);
// The kth largest key, and how many are larger.
Selected kth_largest(Op op, const Loop& row, const Expr& length, const RowValues& key,
                     const Tensor& largest, const Expr& k,
                     const Expr& enabled = Halide::cast<bool>(1));

// Segments of different lengths, cut into tiles so that one loop runs over all of them. No tile has
// items of two segments, and the tiles that are left over have none.
struct RaggedTiles {
  // `items` is at least the sum of the lengths.
  RaggedTiles(Op& op, const Expr& segments, const Expr& items, const Expr& tile_size,
              const std::function<Expr(const Expr& segment)>& length);

  Expr segment(const Expr& tile) const { return clamp(places_(tile)[1], 0, segments_ - 1); }
  // Where in its segment a tile starts, and how many items it has.
  Expr first(const Expr& tile) const { return places_(tile)[2]; }
  Expr count(const Expr& tile) const { return places_(tile)[3]; }

  Expr tiles;

 private:
  Expr segments_;
  Tensor places_;
};

}  // namespace halyard
