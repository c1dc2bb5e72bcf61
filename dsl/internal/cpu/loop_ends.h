// `where(k < end)` ends a reduction early. Halide shortens the loop only if `end` is simple
// and has no load in it. So it is shown a bare call, until it has finished.
#pragma once

#include "dsl/internal/codegen/buffers.h"
#include "dsl/internal/ir/nest.h"

namespace halyard::internal {

class LoopEnds {
 public:
  // The stage, with a call for each end that is read from tensors and is the same for a whole
  // vector. A pure stage gets a condition, if that lets it skip what is not needed.
  Stage hide(const Nest& nest, Stage stage);
  static bool is_end(const Expr& e);
  // Makes each load of an index tensor in such a call one that Halide may move out of loops. That
  // is safe because nothing ever stores to an index tensor.
  static Expr with_steady_loads(const Definition& definition, const Buffers& buffers,
                                const Expr& e);
  // `bind` replaces the symbols.
  ir::Stmt reveal(const ir::Stmt& s, const std::function<Expr(const Expr&)>& bind) const;

 private:
  Expr hide(const Nest& nest, const Stage& stage, const Expr& term);

  Index ends_;  // in terms of their arguments, which are state variables
};

}  // namespace halyard::internal
