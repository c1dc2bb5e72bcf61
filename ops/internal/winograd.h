// Winograd's F(m, 3): m results of a filter of 3, from m + 2 products. Lavin and Gray,
// arXiv:1509.09308.
#pragma once

#include "dsl/op.h"

namespace halyard::internal {

// A small constant matrix, most of which is zeros.
class Transform {
 public:
  explicit Transform(const std::vector<std::vector<double>>& rows);

  // One element of M x M^T. It costs a term for each nonzero of the fullest row, whichever row it
  // is.
  Expr operator()(const Expr& down, const Expr& across,
                  const std::function<Expr(const Expr&, const Expr&)>& x) const;

 private:
  Expr line(const Expr& row, const std::function<Expr(const Expr&)>& x) const;

  // For each term, what each row has.
  struct Term {
    std::vector<int> places;
    std::vector<float> factors;
  };
  std::vector<Term> terms_;
};

struct WinogradTransforms {
  using Matrix = std::function<Expr(const Expr&, const Expr&)>;

  // One tap of a filter, from the filter's transform. It is off by a few roundings, but is 0 where
  // it was 0.
  Expr tap(const Expr& down, const Expr& across, const Matrix& transformed) const;

  Transform of_image, of_filter, of_sums;
  Transform to_filter, to_filter_error;
};

// For an m of 2 or 4.
WinogradTransforms winograd_transforms(int m);

}  // namespace halyard::internal
