// `where(k < end)` ends a reduction early. Halide shortens the loop only if `end` is simple
// and has no load in it. So it is shown a bare call, until it has finished.
#pragma once

#include "dsl/internal/nest.h"

namespace halyard::internal {

// With the values of pure stages in place of reads of them.
Expr without_stages(const Nest& nest, const Expr& e, bool keep_outermost = false);

class Limits {
 public:
  // The stage, with a call for each end that is read from tensors and is the same for a whole
  // vector. A pure stage gets a condition, if that lets it skip what is not needed.
  Stage hide(const Nest& nest, Stage stage);
  static bool is_end(const Expr& e);
  // For the arguments of such a call: a load that Halide may move out of loops.
  static Expr steady_load(const Halide::Parameter& buffer, const Expr& offset,
                          const Expr& readable);
  // `bind` replaces the symbols.
  ir::Stmt reveal(const ir::Stmt& s, const std::function<Expr(const Expr&)>& bind) const;

 private:
  Expr hide(const Nest& nest, const Stage& stage, const Expr& term);

  Index ends_;  // in terms of their arguments, which are state variables
};

}  // namespace halyard::internal
