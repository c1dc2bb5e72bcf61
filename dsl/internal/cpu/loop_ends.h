// `where(k < end)` ends a reduction early. Halide shortens the loop only if `end` is simple and has
// no load in it, and it never moves a load out of a loop. So each such value is hidden in a pure
// call, until Halide has finished.
#pragma once

#include "dsl/internal/codegen/buffers.h"
#include "dsl/internal/ir/nest.h"

namespace halyard::internal {

class LoopEnds {
 public:
  using Translate = std::function<Expr(const Expr&)>;

  // The stage, with a call for each invariant, and for each end that is read from tensors and is
  // the same for a whole vector. A pure stage gets a condition, if that lets it skip what is not
  // needed.
  Stage hide(const Nest& nest, Stage stage);
  static bool is_end(const Expr& e);
  // Makes each load of an index tensor in such a call one that Halide may move out of loops. That
  // is safe because nothing ever stores to an index tensor.
  static Expr with_steady_loads(const Definition& definition, const Buffers& buffers,
                                const Expr& e);
  // The same holds for integers that an outermost reduction has computed. Halide does not see those
  // loads, so such a stage must be stored whole, and its readers marked with use_of().
  static bool is_steady(const Stage& stage);
  static std::set<std::string> steady_stages_in(const Nest& nest, const Stage& hidden);
  static Expr steady_load(const std::string& buffer, const Expr& offset);
  static Expr use_of(const Expr& element, const Expr& value);
  // Once all the stages are hidden, for the expressions that Halide will not see.
  void translate_searches(const Translate& translate);
  // `bind` replaces the symbols.
  ir::Stmt reveal(const ir::Stmt& s, const Translate& bind) const;

 private:
  // The largest value that an end takes over some loops, which the kernel finds before all else.
  struct Search {
    std::string name;
    Expr end;
    std::vector<Axis> loops;
  };

  Expr hide_value(const Nest& nest, const Stage& stage, const Expr& value);
  Expr hide_test(const Nest& nest, const Stage& stage, const Expr& term);
  void trim(Stage& stage, const Expr& hidden_test);

  Index ends_;  // in terms of their arguments, which are state variables
  std::vector<Search> searches_;
};

}  // namespace halyard::internal
