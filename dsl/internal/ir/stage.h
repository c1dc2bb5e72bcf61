// One stage of an operator: what it computes, and how its loops are arranged.
#pragma once

#include <array>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "dsl/encoding.h"
#include "dsl/internal/ir/expressions.h"
#include "dsl/internal/ir/intrinsic.h"
#include "dsl/internal/ir/reduction.h"
#include "dsl/internal/ir/storage.h"

namespace halyard::internal {

// A long sum is added up in blocks of this many terms, each of which loses at most 4e-6 of itself.
constexpr int kTermsInBlock = 128;

// A loop as the algorithm has it.
struct Axis {
  std::string name;
  Expr extent;
  Expr min = 0;        // not 0 only where an intermediate stage is read at an offset
  Expr bound = {};     // for storage: at least the extent, and never smaller for larger shapes
  bool whole = false;  // computed in full, even where less of it is read
  // One of the two axes that split_stages() makes of a loop.
  enum class Tiling : uint8_t { none, tile, in_tile };
  Tiling tiling = Tiling::none;
  bool clamped =
      false;  // its stage may be computed past the extent, where it repeats its last value
};

// A loop as it is scheduled.
struct Level {
  enum class Kind : uint8_t { serial, parallel, blocks, threads, lanes, vectorized, unrolled };

  std::string name;
  Expr extent;
  bool reduces = false;
  std::set<std::string> origins;  // the axes that it is a piece of
  Kind kind = Kind::serial;
  Expr bound = {};         // as Axis::bound
  bool spread = false;     // one of the two loops that gpu_spread() leaves to each thread
  bool reversed = false;   // of thread blocks: the last iteration starts first
  int padded = 0;          // if not 0, bound() has it run this often, with the spare terms left out
  unsigned interiors = 0;  // a bit for each specialize_interior() that has named it

  bool is_threads() const { return kind == Kind::threads || kind == Kind::lanes; }
};

std::string name_of(Level::Kind kind);

// whole = outer * factor + inner: a split of `whole`, or a fusion into it.
struct Transform {
  bool is_split;
  std::string whole, outer, inner;
  Expr factor;
  Expr extent;  // of `whole` in a split, and of `outer` in a fusion
  bool reduces;

  // The two loops of a fusion, in terms of the whole.
  std::map<std::string, Expr> parts() const;
};

// Names a loop: "rotate.head".
struct Place {
  std::string stage, loop;

  std::string text() const { return stage + "." + loop; }
  bool operator==(const Place&) const = default;
};

struct Write {
  Index index;
  Expr value;
};

// An element of an input; or of a stage, and then what lies so many elements after it.
struct Prefetch {
  Read read;
  int ahead = 0;
};

// The value of a stage that a microkernel of runtime/quantized.h computes is a call of this name.
// Its arguments are the microkernel's three sizes, and then a read of each of its operands where a
// slice starts, and again where it ends.
inline const std::string kQuantizedProduct = "halyard_quantized_product";

struct QuantizedCall {
  MicrokernelInstance microkernel;
  std::vector<std::vector<std::string>> layouts;  // the axes of the stage and of those operands
};

// Of a tile that lies over the lanes of a warp: the axis that goes over eight groups of four lanes,
// and the axis or reduction, if any, that goes over those four.
struct FragmentAxes {
  std::string rows, cols;
};

struct Stage {
  enum class Kind : uint8_t { pure, sum, maximum, minimum, fold, store, halide };

  std::string name;
  Kind kind = Kind::pure;
  Halide::Type type;
  std::vector<Axis> axes, reductions;
  // One, whose index is the axes. A fold has one for each value of its state, and a store may have
  // any indices, and several at once.
  std::vector<Write> writes;
  Index initial;  // a fold's state
  // Of a fold that is associative, and the term that its writes merge into the state.
  std::shared_ptr<const Reduction> reducer;
  Index term;
  std::string scanned;  // of a fold that keeps each state: the axis that it steps along
  Expr rough;           // of a pure stage: a cheaper value, which will do once it is rounded to T
  Expr condition;       // where it writes, or which terms it reduces
  Expr needed;          // where its values matter, as a < end
  int tensor = -1;      // of a store
  std::shared_ptr<const Encoding> encoding;  // of the input that it decodes
  // Of a stage in plain Halide.
  std::vector<std::string> inputs;
  std::function<Halide::Func(const std::vector<Halide::Func>&)> define;

  std::vector<Level> levels;  // outermost first
  std::vector<Transform> transforms;
  std::optional<Place> at;    // computed inside this loop; otherwise before its consumers
  std::optional<Place> with;  // shares the loops down to this one
  StageStorage storage;
  const Intrinsic* intrinsic = nullptr;   // that runs its last three loops,
  std::optional<std::string> tensorized;  // of which this is the first; on a GPU, the reduction
  std::optional<FragmentAxes> fragments;
  std::optional<QuantizedCall> quantized;  // that runs its last three loops instead
  std::vector<Prefetch> prefetches;

  bool reduces() const {
    return kind == Kind::sum || kind == Kind::maximum || kind == Kind::minimum ||
           kind == Kind::fold;
  }
  bool is_scan() const { return !scanned.empty(); }
  // Whether it must take its terms one after another.
  bool is_ordered() const { return kind == Kind::fold && (!reducer || is_scan()); }
  // Whether it is a sum of f32 that may have more terms than a block. A product() is left as fast
  // as it can be.
  bool is_long_sum() const;
  // Of a histogram, which is a reduction under `where(bin == value)` for its last axis: that value.
  std::optional<Expr> binned_axis() const;
  // How many values it has at each index.
  size_t components() const { return kind == Kind::fold ? writes.size() : 1; }
  const Expr& value() const { return writes[0].value; }
  // Of a reduction: the result of no terms; and the next result, given one of its right sides.
  Expr identity(size_t component = 0) const;
  Expr step(const Index& state, const Expr& value) const;
  // Unless it is a fold: the result of two terms.
  Expr combine(const Expr& a, const Expr& b) const;
  // Of any associative reduction: the state of the terms of two others.
  Index merge(const Index& a, const Index& b) const;
  // Makes each of its terms a whole state.
  void reduce_states(const Index& state);
  // After that: the state that a loop picks, and how two merge, in terms of state variables.
  std::array<Index, 2> as_merge(const std::string& loop) const;
  // A read of each of its values.
  Index state_at(const Index& index) const;
  // A pure stage whose value is rounded is kept in that type, on a CPU.
  std::optional<DType> stored_type() const;
  // How many values it computes, in floating point, which cannot overflow.
  Expr iterations() const;
  Index axis_variables() const;
  // The values of the axes at an index.
  std::map<std::string, Expr> axes_at(const Index& index) const;

  std::vector<Expr> expressions() const;
  void rewrite_expressions(const std::function<Expr(const Expr&)>& f);
  void rewrite_prefetches(const std::function<Expr(const Expr&)>& f);
  void replace_reads(const std::string& producer,
                     const std::function<Expr(Halide::Type, const Read&)>& f);
  std::vector<Read> reads() const;
  bool consumes(const std::string& producer) const;

  // Halide may test the condition before it tests that a split loop is in range. This makes its
  // reads safe even so.
  Expr clamped_condition() const;

  // Of the first of the loops that gpu_fragments() has made.
  size_t fragment_depth() const {
    return levels.size() - (!fragments ? 0 : fragments->cols.empty() ? 2 : 5);
  }
  // The axes and reductions that a loop is, or was, a piece of.
  std::set<std::string> origins_of(const std::string& loop) const;
  // One level for each axis and then each reduction. An intermediate stage writes at those axes.
  void reset_levels();
};

}  // namespace halyard::internal
