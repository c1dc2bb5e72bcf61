// The innermost part of a stage on a GPU: which elements a thread computes, and from what.
#pragma once

#include "dsl/internal/gpu/facts.h"
#include "dsl/internal/gpu/local_memory.h"
#include "dsl/internal/gpu/memory.h"

namespace halyard::internal::gpu {

// Where a thread is in the nest.
struct Cursor {
  Bindings loops;
  // The threads that are in the same iteration of the loops so far, and this one's place in them.
  Expr team, rank;
  Index active;        // conditions, false for a thread that the loops so far have no use for
  Index wanted = {};   // conditions, false where a pipeline has run past its loop's end
  Index implied = {};  // terms of `where` that the loops so far make true
  Index settled = {};  // guards, simplified, that add nothing to `wanted`
};

// One element of a stage, or one term of a reduction.
struct Point {
  Bindings loops, values;
  Expr in_loops, predicate;  // the second adds any of `where` that reads a tensor
  // When it is written, or added. Fragments and operands have values past a tensor's edge too.
  Expr kept;
};

// Its floats are then safe from the simplifier. Nodes that were shared still are.
Expr strict(const Expr& e);
// An expression of the stage at a point.
Expr at_point(const Expr& e, const Point& point);
Index at_point(const Index& index, const Point& point);
// As &&, but it leaves out a condition that is always true.
Expr both(const Expr& a, const Expr& b);

class Values {
 public:
  Values(const Layout& layout, const LaunchLayout& launch, Code& code, GlobalMemory& memory)
      : layout_(layout),
        launch_(launch),
        definition_(*layout.nest.definition),
        code_(code),
        memory_(memory),
        local_(layout, code) {}

  void allocate(const Stage& stage) { local_.allocate(stage); }

  // One for each lane of the stage's vector. Without `terms`, its reductions are left out. Terms
  // that are added `in_registers` do without the spare guards.
  std::vector<Point> points(const Stage& stage, const Cursor& at, bool terms,
                            bool in_registers = false);

  // How often a reduction loop must run: less than its extent, if `where` ends it at a value that a
  // whole thread block agrees on.
  Expr trip_count(const Stage& stage, size_t depth, Cursor& at);

  // The stage's right sides at each point. Each may be used only under the point's predicate.
  Index compute(const Stage& stage, const std::vector<Point>& points);
  // What an intermediate stage holds at its own points. As above, each point has all of its values.
  Index read(const Stage& stage, const std::vector<Point>& points);
  void write(const Stage& stage, const std::vector<Point>& points, const Index& values);
  void store_output(const Stage& stage, const std::vector<Point>& points);
  // Computes and writes an operand of the tensor cores, by cp.async if it can.
  void fill(const Stage& stage, const std::vector<Point>& points);

  // For one factor of a sum: its values along a vector of terms, with 0 for those that are left
  // out; and its address, if it is a read of shared memory.
  Index compute_terms(const Stage& stage, const Expr& factor, const Cursor& at,
                      const LoopLayout& vector);
  Expr address(const Stage& stage, const Expr& factor, const Cursor& at);
  // Of a condition in the stage's terms.
  Expr test(const Stage& stage, const Expr& condition, const Cursor& at);

  Facts facts;

 private:
  struct Item {
    Expr value;
    const Point* point;
  };

  // Replaces reads with loads. With `anywhere`, the results are safe to use without the predicate.
  Index evaluate(const std::vector<Item>& items, bool anywhere);
  Expr evaluate_one(const Expr& e, const Point& point) { return evaluate({{e, &point}}, true)[0]; }
  Index evaluate_at(Index values, const std::vector<Point>& points);
  Index load_all(const std::vector<Item>& reads, bool anywhere);
  Index resolve(Index index, const Point& point);
  Expr all_of(const Index& conditions);
  Expr lane_condition(const Expr& condition, const LoopLayout& vector);
  Expr in_range(const Index& index, const Point& point, const std::vector<Read>& harmless = {});
  Access prepare_load(int tensor, const Index& index, const Point& point, const Expr& valid);
  Access prepare_load(const Stage& scratch, const Read& read, const Point& point,
                      const Expr& valid);
  Expr load_index(const Access& low_word, int tensor);
  std::vector<Point> points_along(const LoopLayout* vector, const Stage& stage, const Cursor& at,
                                  bool terms, bool in_registers);
  Point place(const Stage& stage, const Bindings& loops) const;
  Expr is_inside(const Index& extents, const Index& index);
  bool copy(const Stage& stage, const std::vector<Point>& points);

  const Layout& layout_;
  const LaunchLayout& launch_;
  const Definition& definition_;
  Code& code_;
  GlobalMemory& memory_;
  LocalMemory local_;
};

}  // namespace halyard::internal::gpu
