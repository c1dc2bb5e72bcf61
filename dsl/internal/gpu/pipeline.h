// The operands of tensor cores that a loop brings into shared memory before it needs them.
//
// They are in groups, by the step of an iteration that first reads them. Before each use of a
// group, the thread block waits for it, and then refills the buffer that the use before has left.
// So with one group and three buffers, two iterations are under way; and with keys and values in
// one buffer each, one fills while the other is read.
#pragma once

#include "dsl/internal/gpu/layout.h"

namespace halyard::internal::gpu {

class Pipeline {
 public:
  Pipeline(const Layout& layout, const Place& loop);

  bool contains(const Stage* stage) const;

  // What to fill, and for how many iterations ahead.
  struct Fill {
    std::vector<const Stage*> stages;
    int ahead;
  };
  // Those that come before the loop.
  std::vector<Fill> first_fills() const;
  // The one that starts at a step, if that is a use. The steps are the producers at the loop, and
  // then the stage whose loop it is.
  std::optional<Fill> fill_at(size_t step) const;
  // How many fills may be under way when a use begins.
  int slack() const { return uses_ahead() - 1; }

 private:
  struct Group {
    std::vector<const Stage*> stages;
    size_t first_step, last_step;
  };
  int uses_ahead() const { return (static_cast<int>(groups_.size()) * buffers_) - 1; }
  Fill fill_for(int use) const;

  std::vector<Group> groups_;
  int buffers_ = INT32_MAX;
};

}  // namespace halyard::internal::gpu
