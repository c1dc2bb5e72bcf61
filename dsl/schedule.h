// Fitting an operator to a machine. See docs/schedules.md.
#pragma once

#include <array>
#include <functional>
#include <iosfwd>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "dsl/callable.h"
#include "dsl/dtype.h"
#include "dsl/names.h"
#include "dsl/storage.h"

namespace halyard {

class Op;

// One stage's loops. It follows the schedule, so loops made later are found too.
class StageLoops : public Name {
 public:
  Name operator[](const std::string& loop) const;
  // The loop that has the same name as one of another stage, such as the one that this was made
  // from.
  Name like(const Name& loop) const;
  // Outermost first.
  std::vector<Name> loops() const;

 private:
  friend class Loops;
  friend class Schedule;
  StageLoops(std::shared_ptr<internal::Log> log, std::string stage)
      : Name(std::move(stage)), log_(std::move(log)) {}

  std::shared_ptr<internal::Log> log_;
};

// Every loop of every stage. Prints as a tree.
class Loops {
 public:
  StageLoops operator[](const Name& stage) const;
  // The stage that a loop belongs to.
  StageLoops owner(const Name& loop) const;
  // Producers first.
  std::vector<StageLoops> stages() const;
  // Those of them that a stage reads, directly or not.
  std::vector<Name> producers(const Name& stage) const;
  friend std::ostream& operator<<(std::ostream& out, const Loops& loops);

 private:
  friend class Schedule;
  Loops(std::shared_ptr<internal::Log> log, std::string scope)
      : log_(std::move(log)), scope_(std::move(scope)) {}

  std::shared_ptr<internal::Log> log_;
  std::string scope_;
};

// The tile of a product that tensorize() hands to a matrix instruction. The left operand lies as
// [row][k], and the right as [k / interleave][col][k % interleave].
struct Microkernel {
  std::string instruction;
  int rows = 8, cols = 32, interleave = 2;
};

// A log of directives for one kernel. A directive that throws changes nothing. Copies of a Schedule
// refer to the same one.
class Schedule {
 public:
  explicit Schedule(std::shared_ptr<internal::Log> log, std::string scope = "")
      : log_(std::move(log)), scope_(std::move(scope)) {}

  Loops get_loops() const;
  // How many values one of the target's vectors holds: on a CPU, in the type that the operator
  // computes in, and on a GPU, in T.
  Size lanes() const;
  // The value of one of the operator's `variant` parameters.
  bool variant(const std::string& name) const;
  // Whether one that has words, or "path", has this one.
  bool variant(const std::string& name, const std::string& word) const;
  // How an input or an output is stored.
  DType dtype(const std::string& tensor) const;
  // How many vector registers the CPU has.
  int registers() const;
  // What tensorize() would use for operands of this type, if the target has an instruction for
  // them.
  std::optional<Microkernel> microkernel(DType operands) const;
  // Whether there is one for bf16, and how many rows it takes at once.
  bool has_matrix_unit() const { return microkernel(bf16).has_value(); }
  int matrix_rows() const { return microkernel(bf16).value_or(Microkernel{}).rows; }
  // A size for the tuner to choose. The first value is the default.
  Size knob(const std::string& name, const std::vector<int>& values);

  // Any directive by its name, with its arguments as a schedule file has them. Returns the loops or
  // the stage that it makes. The methods below are this, with types; docs/schedules.md explains
  // them.
  std::vector<Name> apply(const std::string& directive, const std::vector<Name>& names,
                          const std::vector<Size>& sizes = {});

  // These two define the stages anew, so they come before any other directive. One takes the
  // algorithm of the last path in place of this one's, and the other sets one of its sizes.
  void fall_back() { apply("fall_back", {}); }
  void resize(const std::string& name, const Size& size) { apply("resize", {name}, {size}); }

  // These change which stages there are, so they come before the loops of those are arranged.
  // Makes the rows the last axis of each stage, and adjacent in each tensor.
  void column_major() { apply("column_major", {}); }
  // Splits a loop of a store, and of the stages that it reads along that loop, into `tile` and
  // itself.
  std::array<Name, 2> split_stages(const Name& loop, const Size& size) {
    return as_array<2>(apply("split_stages", {loop}, {size}));
  }
  // Reduces or scans each block of terms by itself. Returns the loop over blocks.
  Name block_reduction(const Name& loop, const Size& size, const Size& step = 1) {
    return apply("block_reduction", {loop}, {size, step})[0];
  }
  Name block_reduction(const Name& loop, const Size& size, const Size& step, const Size& rows) {
    return apply("block_reduction", {loop}, {size, step, rows})[0];
  }
  // Split-K: gives the stage a loop `part`. Returns the stage that merges the parts.
  StageLoops split_reduction(const Name& loop, const Size& least, const Size& most) {
    return as_stage(apply("split_reduction", {loop}, {least, most}));
  }
  // Makes one padded loop of the last two that a product sums over, and returns it.
  Name flatten(const Name& outer, const Name& inner, const Size& pitch, const Size& multiple) {
    return apply("flatten", {outer, inner}, {pitch, multiple})[0];
  }
  // Makes a stage of each part of a value that varies `along` one loop but not `across` another.
  std::vector<Name> hoist(const Name& across, const Name& along) {
    return apply("hoist", {across, along});
  }

  // Each returns the new loops, outermost first.
  std::array<Name, 2> split(const Name& loop, const Size& factor) {
    return as_array<2>(apply("split", {loop}, {factor}));
  }
  std::array<Name, 2> split_into(const Name& loop, const Size& parts) {
    return as_array<2>(apply("split_into", {loop}, {parts}));
  }
  std::array<Name, 4> tile(const Name& a, const Name& b, const Size& a_size, const Size& b_size) {
    return as_array<4>(apply("tile", {a, b}, {a_size, b_size}));
  }
  Name fuse(const std::vector<Name>& loops) { return apply("fuse", loops)[0]; }
  void reorder(const std::vector<Name>& loops) { apply("reorder", loops); }

  template <class... More>
  Name fuse(const Name& a, const Name& b, const More&... more) {
    return fuse(std::vector<Name>{a, b, more...});
  }
  template <class... More>
  void reorder(const Name& a, const Name& b, const More&... more) {
    reorder(std::vector<Name>{a, b, more...});
  }

  // With a size, each splits the loop first, and returns the outer part.
  void unroll(const Name& loop) { apply("unroll", {loop}); }
  Name unroll(const Name& loop, const Size& count) { return apply("unroll", {loop}, {count})[0]; }
  void vectorize(const Name& loop) { apply("vectorize", {loop}); }
  Name vectorize(const Name& loop, const Size& lanes) {
    return apply("vectorize", {loop}, {lanes})[0];
  }
  // A CPU overlaps the iterations of a loop by itself. This unrolls, so that more are in flight.
  Name pipeline(const Name& loop, const Size& depth = 2) {
    return apply("pipeline", {loop}, {depth})[0];
  }
  void parallel(const Name& loop) { apply("parallel", {loop}); }

  void compute_at(const Name& stage, const Name& loop) { apply("compute_at", {stage, loop}); }
  void compute_with(const Name& stage, const Name& loop) { apply("compute_with", {stage, loop}); }
  void compute_inline(const Name& stage) { apply("compute_inline", {stage}); }
  // Each returns the stage that it makes or moves.
  StageLoops buffer(const Name& tensor) { return as_stage(apply("buffer", {tensor})); }
  StageLoops buffer(const Name& tensor, const Name& reader) {
    return as_stage(apply("buffer", {tensor, reader}));
  }
  StageLoops buffer_at(const Name& tensor, const Name& loop) {
    return as_stage(apply("buffer_at", {tensor, loop}));
  }
  StageLoops reuse_at(const Name& tensor, const Name& loop) {
    return as_stage(apply("reuse_at", {tensor, loop}));
  }
  StageLoops rfactor(const Name& loop) { return as_stage(apply("rfactor", {loop})); }
  // Reduces in the order that vectorize(loop, count) has, and leaves the vectors to another loop.
  StageLoops reduce_pairwise(const Name& loop, const Size& count) {
    return as_stage(apply("reduce_pairwise", {loop}, {count}));
  }

  // Applies the directives below that give a stage this storage. Returns the loops of its `blocks`.
  std::vector<Split> store(const Name& stage, const Storage& storage);
  StageLoops buffer_at(const Name& tensor, const Name& loop, const Storage& storage);
  // Makes a stage's loops, as they are now, its axes.
  void block(const Name& stage) { apply("block", {stage}); }
  void keep_narrow(const Name& stage) { apply("keep_narrow", {stage}); }
  void prepack(const Name& stage) { apply("prepack", {stage}); }
  void swizzle(const Name& stage, const Size& bytes) { apply("swizzle", {stage}, {bytes}); }
  void multi_buffer(const Name& stage, const Size& count) {
    apply("multi_buffer", {stage}, {count});
  }

  void tensorize(const Name& loop) { apply("tensorize", {loop}); }
  // Hands a whole product with an encoded input to a microkernel, in tiles of so many rows and
  // slices of so much depth. `arithmetic` is "float" or "int8". Returns the stages that hold the
  // microkernel's operands.
  std::vector<Name> tensorize_quantized(const Name& sum, const std::string& arithmetic,
                                        const Size& rows, const Size& depth) {
    return apply("tensorize_quantized", {sum, arithmetic}, {rows, depth});
  }

  void prefetch(const Name& tensor, const Name& loop, const Size& distance = 1) {
    apply("prefetch", {tensor, loop}, {distance});
  }
  void stream(const Name& stage) { apply("stream", {stage}); }
  void specialize(const std::string& dimension, const Size& value) {
    apply("specialize", {dimension}, {value});
  }
  // Adds a size to the copy that specialize() has just made.
  void specialize_also(const std::string& dimension, const Size& value) {
    apply("specialize_also", {dimension}, {value});
  }
  void specialize_up_to(const std::string& dimension, const Size& most) {
    apply("specialize_up_to", {dimension}, {most});
  }
  // Adds a copy of the innermost of these loops' body, for the tiles that are at no end of any of
  // them. It has no bounds tests along those loops.
  void specialize_interior(const std::vector<Name>& loops) { apply("specialize_interior", loops); }
  template <std::convertible_to<Name>... Names>
  void specialize_interior(const Names&... loops) {
    specialize_interior(std::vector<Name>{loops...});
  }

  // For GPUs. With a count, each splits the loop first, and returns the outer part.
  void gpu_blocks(const Name& loop) { apply("gpu_blocks", {loop}); }
  // Starts such a loop's last thread blocks first, for when those have the most to do.
  void gpu_reverse(const Name& loop) { apply("gpu_reverse", {loop}); }
  void gpu_threads(const Name& loop) { apply("gpu_threads", {loop}); }
  Name gpu_threads(const Name& loop, const Size& count) {
    return apply("gpu_threads", {loop}, {count})[0];
  }
  void gpu_lanes(const Name& loop) { apply("gpu_lanes", {loop}); }
  Name gpu_lanes(const Name& loop, const Size& count) {
    return apply("gpu_lanes", {loop}, {count})[0];
  }
  // Each returns the loops over thread blocks, and then those over threads.
  std::array<Name, 2> gpu_tile(const Name& loop, const Size& threads) {
    return as_array<2>(apply("gpu_tile", {loop}, {threads}));
  }
  std::array<Name, 4> gpu_tile(const Name& a, const Name& b, const Size& a_size,
                               const Size& b_size) {
    return as_array<4>(apply("gpu_tile", {a, b}, {a_size, b_size}));
  }
  // As gpu_tile, with as many iterations in a thread block as give it this many threads in all.
  std::array<Name, 2> gpu_pack(const Name& loop, const Size& threads) {
    return as_array<2>(apply("gpu_pack", {loop}, {threads}));
  }
  // Shares a loop among as few threads as leave `each` iterations to each, but no more than
  // `threads`. Returns the loops over rounds, over a thread's iterations, and over threads.
  std::array<Name, 3> gpu_spread(const Name& loop, const Size& threads, const Size& each = 1) {
    return as_array<3>(apply("gpu_spread", {loop}, {threads, each}));
  }
  void store_in(const Name& stage, Memory memory) {
    constexpr std::array kWords = {"registers", "shared", "fragments"};
    apply("store_in", {stage, kWords[static_cast<size_t>(memory)]});
  }
  // Lays a tile over the lanes of a warp, as the tensor cores have their sums. A lane has `width`
  // adjacent columns at a time. Each returns the loops that a lane runs for itself.
  std::array<Name, 2> gpu_fragments(const Name& rows, const Name& cols, const Size& width = 2) {
    return as_array<2>(apply("gpu_fragments", {rows, cols}, {width}));
  }
  Name gpu_fragments(const Name& rows) { return apply("gpu_fragments", {rows})[0]; }
  // Has the stage that decodes an input read it from stages that suit a warp, which are returned.
  std::vector<Name> repack(const Name& stage) { return apply("repack", {stage}); }
  // Makes a product with an encoded input a sum over its groups. Returns the stages that sum one
  // group: with the codes, and if there are offsets, without.
  std::vector<Name> factor_scales(const Name& sum) { return apply("factor_scales", {sum}); }
  // Lets tensorize() round operands of f32 to tf32.
  void allow_tf32() { apply("allow_tf32", {}); }

  // Several schedules for the same stages, of which each call takes the first that suits it and the
  // GPU. The last is to suit any.
  void choose(const std::vector<std::function<void()>>& alternatives);
  // These limit the calls that an alternative suits: by a loop's extent, by the product of several,
  // and to those that are "aligned", or "usual" too.
  void bound(const Name& loop, const Size& most) { apply("bound", {loop}, {most}); }
  void at_least(const std::vector<Name>& loops, const Size& count) {
    apply("at_least", loops, {count});
  }
  void assume(const std::string& what) { apply("assume", {what}); }

  // Applies the schedule of a callee to its stages in this operator, which are under `scope`.
  void compose(const std::function<void(Schedule&)>& callee, const std::string& scope = "");
  void compose(const Schedule& callee, const std::string& scope = "");
  // The same for the schedule that is registered for an operator, on this kind of target.
  void compose(const std::string& op, const std::string& scope = "");

  // The log as Python-like text, and back. `source` names the text in messages.
  std::string text() const;
  void load(const std::string& text, const std::string& source = "schedule");
  friend std::ostream& operator<<(std::ostream& out, const Schedule& s);

  // What is likely to be slow: recomputation, gathers, and large loops on one thread or one lane.
  std::vector<std::string> notes() const;

  // Each checks the schedule as a whole first.
  Callable build() const;
  std::string lowered() const;
  std::string assembly() const;  // for a GPU, the PTX or the OpenCL C

 private:
  friend class internal::Log;

  template <size_t N>
  static std::array<Name, N> as_array(const std::vector<Name>& names) {
    return [&]<size_t... kEach>(std::index_sequence<kEach...>) {
      return std::array<Name, N>{names[kEach]...};
    }(std::make_index_sequence<N>());
  }
  StageLoops as_stage(const std::vector<Name>& names) const { return {log_, names[0].text()}; }

  std::shared_ptr<internal::Log> log_;
  std::string scope_;
};

struct CustomizeOptions {
  DType dtype = f32;
  std::string target = "cpu";  // or "cuda" or "opencl"
  // For the CPU: one of the instruction sets in docs/embedding.md, such as "avx2".
  // By default it is the best that this machine has.
  std::string isa = {};
  // The operator's other type variables and its `variant` parameters: {{"interleaved", "true"}}.
  std::map<std::string, std::string> variant = {};
  std::map<std::string, int> knobs = {};
};

// An empty schedule for a registered operator, or for any function that defines one.
Schedule customize(const std::string& name, const CustomizeOptions& options = {});
Schedule customize(const std::string& name, const std::function<void(Op&)>& algorithm,
                   const CustomizeOptions& options = {});

}  // namespace halyard
