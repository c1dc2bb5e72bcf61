// Carries a new way of counting one of a stage's loops into the stages that it reads.
#pragma once

#include "dsl/internal/ir/indexing.h"

namespace halyard::internal {

// The producers that follow the loop are those that have it as an index, and that nothing else
// reads. Each is redefined on new axes, and so holds just what one iteration of the outer loops
// needs.
class Reindexing {
 public:
  Reindexing(const Nest& nest, const Stage& consumer, std::string loop);

  const std::vector<std::string>& followers() const { return followers_; }
  // Whether one of the consumer's loops indexes that stage.
  bool indexes(const std::string& follower, const std::string& loop) const;

  // `value` is what the loop was, in terms of `outer` and of itself. A follower's axes are now
  // `outer`, and then its others, among which the loop has become `inner`.
  void apply(Nest& nest, const std::vector<Axis>& outer, const Axis& inner, const Expr& value);
  // After that: an expression of the consumer or a follower, in the new loops.
  Expr convert(const Expr& e) const;

 private:
  bool follows(const Nest& nest, const Stage& stage, const Stage& consumer) const;
  void redefine(Stage& follower, const Axis& inner) const;

  std::string loop_;
  IndexingLoops loops_;
  std::vector<std::string> followers_;
  std::vector<Axis> outer_;
  Expr value_;
};

// The leading axes of a reduction, as far as its tile and as any that `bounds` depends on.
std::vector<Axis> outer_axes(const Stage& stage, const Expr& bounds);

// Throws unless this is the one reduction loop of an associative stage that has no schedule yet.
void require_only_reduction(const Nest& nest, const Place& loop);
// Throws if the stage has a loop of this name.
void require_free_name(const Stage& stage, const std::string& loop);

}  // namespace halyard::internal
