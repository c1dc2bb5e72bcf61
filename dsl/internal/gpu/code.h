// Builds the statement that one GPU thread runs, in the order that it runs.
#pragma once

#include "dsl/internal/ir/expressions.h"

namespace halyard::internal::gpu {

// A statement, and when it runs.
struct Guarded {
  Expr predicate;
  ir::Stmt statement;
};

class Code {
 public:
  // A variable with this value, which must not depend on when it is computed. It is computed once,
  // and as early in its loop as can be. That is what keeps a thread's loads in flight together,
  // and keeps a row in registers from one pass over it to the next.
  Expr name(const Expr& value);
  // A variable with this value, computed here.
  Expr bind(const Expr& value);
  // Nothing that is named from now on moves above this point.
  void settle();

  void add(const ir::Stmt& statement);
  void add(const std::vector<Guarded>& statements);
  // An array in registers, until the end of the loop. Returns its name.
  std::string allocate(Halide::Type type, int64_t size);
  using Body = std::function<void(const Expr& variable)>;
  // For OpenCL, the extent must be at least 1.
  void loop(const Expr& extent, const Body& body) { loop(extent, ir::ForType::Serial, body); }
  // For CUDA. Its body is built once, and copied as it is printed.
  void unrolled(int extent, const Body& body);
  // All the threads that meet at a barrier or a shuffle in there must take the same side.
  void branch(const Expr& condition, const std::function<void()>& then,
              const std::function<void()>& otherwise);
  void barrier();

  ir::Stmt finish();

  // Whether memory that may be stored to in place has been loaded since the last barrier.
  bool loaded_in_place = false;

 private:
  // Given all that comes after it, the two together.
  using Step = std::function<ir::Stmt(const ir::Stmt&)>;

  struct Scope {
    std::vector<Step> steps;
    size_t early = 0;  // where the next name goes
    std::map<Expr, Expr, ir::IRGraphDeepCompare> names;
  };

  void loop(const Expr& extent, ir::ForType type, const Body& body);
  ir::Stmt nested(const std::function<void()>& body);
  Expr insert_let(const Expr& value, size_t position);

  std::vector<Scope> scopes_{1};
  std::set<std::string> bound_;  // the variables that are not computed early
  int count_ = 0;
  bool at_barrier_ = false;
};

Expr load(Halide::Type type, const std::string& buffer, const Expr& index);
ir::Stmt store(const std::string& buffer, const Expr& index, const Expr& value);

}  // namespace halyard::internal::gpu
