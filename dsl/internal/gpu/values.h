// The innermost part of a stage on a GPU: which elements a thread computes, and from what.
#pragma once

#include "dsl/internal/gpu/memory.h"

namespace halyard::internal::gpu {

// Where a thread is in the nest.
struct Cursor {
  Bindings loops;
  // The threads that are in the same iteration of the loops so far, and this one's place in them.
  Expr team, rank;
  Index active;  // conditions, false for a thread that the loops so far have no use for
};

// One element of a stage, or one term of a reduction.
struct Point {
  Bindings loops, values;
  Expr in_loops, predicate;  // the second adds any of `where` that reads a tensor
};

class Values {
 public:
  Values(const Layout& layout, Code& code, GlobalMemory& memory)
      : layout_(layout), definition_(*layout.nest.definition), code_(code), memory_(memory) {}

  // Gives a stage its array in registers.
  void allocate(const Stage& stage);

  // One for each lane of the stage's vector. Without `terms`, its reductions are left out. Terms
  // that are added `in_registers` do without the spare guards.
  std::vector<Point> points(const Stage& stage, const Cursor& at, bool terms,
                            bool in_registers = false);

  // How often a reduction loop must run: less than its extent, if `where` ends it at a value that a
  // whole thread block agrees on.
  Expr trip_count(const Stage& stage, size_t depth, const Cursor& at);

  // The stage's right sides at each point. Each may be used only under the point's predicate.
  Index compute(const Stage& stage, const std::vector<Point>& points);
  // What an intermediate stage holds at its own points. As above, each point has all of its values.
  Index read(const Stage& stage, const std::vector<Point>& points);
  void write(const Stage& stage, const std::vector<Point>& points, const Index& values);
  void store_output(const Stage& stage, const std::vector<Point>& points);

 private:
  struct Item {
    Expr value;
    const Point* point;
  };

  // Replaces reads with loads. With `anywhere`, the results are safe to use without the predicate.
  Index evaluate(const std::vector<Item>& items, bool anywhere);
  Expr evaluate_one(const Expr& e, const Point& point) { return evaluate({{e, &point}}, true)[0]; }
  Index load_all(const std::vector<Item>& reads, bool anywhere);
  Index resolve(Index index, const Point& point);
  Expr all_of(const Index& conditions);
  Expr lane_condition(const Expr& condition, const LoopLayout& vector);
  Expr in_range(const Index& index, const Point& point);
  Access prepare_load(int tensor, const Index& index, const Point& point, const Expr& valid);
  Expr load_index(const Access& low_word, int tensor);
  Expr position(const Stage& stage, const Read& read, const Point& point) const;
  Expr load_local(const Stage& stage, const Read& read, const Point& point) const;

  const Layout& layout_;
  const Definition& definition_;
  Code& code_;
  GlobalMemory& memory_;
  std::map<std::string, std::string> arrays_;  // by stage
};

}  // namespace halyard::internal::gpu
