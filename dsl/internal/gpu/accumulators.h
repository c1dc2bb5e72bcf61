// The states of a reduction that a thread keeps in registers.
#pragma once

#include "dsl/internal/gpu/code.h"
#include "dsl/internal/gpu/layout.h"

namespace halyard::internal::gpu {

class Accumulators {
 public:
  // Gives nothing if there would be too many. With `single_round`, gpu_spread() has one round.
  static std::optional<Accumulators> begin(Code& code, const Layout& layout, const Stage& stage,
                                           bool single_round);

  // The state of the element that a thread at these loops adds to.
  Index load(const Bindings& loops) const;
  ir::Stmt store(const Bindings& loops, int component, const Expr& value) const;

  // Around each iteration of the stage's loop at this depth.
  void begin_iteration(size_t depth);
  void end_iteration(size_t depth);
  // After the last.
  void finish();

 private:
  Accumulators(Code& code, const Layout& layout, const Stage& stage, bool single_round);
  Expr slot(const Bindings& loops, int component) const;
  void for_each_slot(const std::function<void(const Expr&)>& f);

  Code* code_;
  const Stage* stage_;
  const StageLayout* own_;
  // The loops that tell a thread's states apart. An extent is 0 if it is not constant.
  struct Loop {
    std::string variable;
    int extent;
    bool along_row;  // of fragments
  };
  std::vector<Loop> loops_;
  int64_t size_;
  std::string array_;
  // Where the elements of a row share a value, they all read it as it was before the iteration.
  std::string before_;
  // Of a long sum. As in compensate_sums(), but a block is one iteration, since a counter would
  // take a register.
  std::string high_;
  size_t last_serial_ = SIZE_MAX;  // the depth of the innermost serial loop that reduces
};

}  // namespace halyard::internal::gpu
