// A nest as a GPU runs it: its launches, and for each stage the region that it computes, where it
// keeps that, and how its loops give its indices.
//
// Every loop runs equally often in all of a thread block's threads, and only loads and stores are
// guarded. So a barrier or a shuffle may go anywhere.
#pragma once

#include "dsl/internal/ir/nest.h"
#include "dsl/internal/ir/sizes.h"
#include "dsl/internal/ir/threads.h"

namespace halyard::internal::gpu {

using Bindings = std::map<std::string, Expr>;

// How many values of one stage a thread may keep.
constexpr int kMaxRegisters = 256;

struct LoopLayout {
  std::string variable;  // the same in the stages that share the loop
  Expr extent;           // uniform; the largest of those stages'
  Level::Kind kind;
  bool reduces, spread = false;
  Expr team = {};  // threads_inside()
  Expr lane = {};  // its value, if it is one of the two over the lanes of fragments
  bool reversed = false;

  bool is_threads() const { return kind == Level::Kind::threads || kind == Level::Kind::lanes; }
};

struct StageLayout {
  Home home;
  std::vector<LoopLayout> loops;
  Index min, extent;  // of the region, for each axis. The extents are uniform
  Bindings values;    // of its axes and reductions, in terms of loop variables
  // Each is `a < b`. They keep it inside its region, and inside its reductions.
  std::vector<Expr> guards, reduction_guards;
  // Those of `guards` that only keep it from the edge of a tensor.
  std::vector<Expr> edge_guards;
  // Those of them that the terms of a sum can do without: all that they read is in shared memory,
  // and what they add there is never stored.
  std::vector<Expr> spare_guards;
  // Whether it is in shared memory for tensor cores, which read all of it. It has zeros where it
  // has no values.
  bool is_operand = false;
  // The terms of its `where`, but for those that the zeros of such an operand see to.
  Index conditions;
  // For each value of a state in fragments: whether all the columns of a row have the same.
  std::vector<bool> same_in_row;
  bool covers_reads = true;  // its region has all that its consumers would read past their edges
  int64_t size = 0;          // in registers or shared memory: the most values
  bool is_packed = false;    // it is in the caller's packed memory, and not in the workspace
  // Into that, the workspace or the thread block's shared memory, in bytes.
  Expr offset, exchange_offset;

  // The depth of the outermost reduction loop. After rfactor there may be none: then that of the
  // body.
  size_t first_reduction() const;
  size_t last_reduction() const;
  // The reduction loop that is shared among threads, if any.
  const LoopLayout* reduced_across() const;
};

struct LaunchLayout {
  const Stage* leader;
  std::vector<const Stage*> stages;  // all that run in it
  Index grid;                        // the extents of the loops over thread blocks
  Expr team, threads;                // how many a thread block has work for, and how many it has
  int64_t most_threads = 0, shared_bytes = 0;
  bool has_fragments = false;
};

class Layout {
 public:
  // The nest must outlive it.
  explicit Layout(const Nest& nest);

  const StageLayout& of(const Stage& stage) const { return stages_.at(stage.name); }
  bool packs() const {
    return std::ranges::any_of(stages_, [](const auto& entry) { return entry.second.is_packed; });
  }
  static std::optional<DType> narrow_type(const Stage& stage);
  // The 8-bit type for a boolean, and outside registers the bits of a narrow stage.
  static Halide::Type storage_type(const Stage& stage);

  const Nest& nest;
  std::vector<LaunchLayout> launches;  // in order
  Expr scratch_bytes, packed_bytes;

 private:
  void place_loops(const Stage& stage);
  void share_loops(const Stage& leader);
  void find_values(const Stage& stage);
  void find_region(const Stage& stage);
  void find_size(const Stage& stage);
  ir::Scope<ir::Interval> varying_loops(const Stage& stage, const Stage& consumer) const;
  ir::Interval bounds_read(const Stage& stage, size_t axis) const;
  void inherit_guards(const Stage& stage);
  void keep_needed_guards(const Stage& stage);
  void find_conditions(const Stage& stage);
  bool may_underrun(const Stage& stage, size_t axis) const;
  void add_launch(const Stage& leader);

  std::map<std::string, StageLayout> stages_;
  std::map<std::string, Bindings> extents_;  // by stage: of its loops, and of their pieces
};

// Throws if a GPU could not run the nest, or would race (checks.cpp).
void check_layout(const Nest& nest);
// The part of that for a stage in fragments (fragment_checks.cpp).
void check_fragments(const Layout& layout, const LaunchLayout& launch, const Stage& stage);

}  // namespace halyard::internal::gpu
