// Defining an operator: its signature and its algorithm. See docs/dsl.md.
#pragma once

#include <Halide.h>

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "dsl/dtype.h"
#include "dsl/encoding.h"
#include "dsl/reducer.h"

namespace halyard {

namespace internal {
class Builder;
struct Stage;
}  // namespace internal

// Expressions are Halide's, and so are select, clamp, sqrt, exp and the rest.
using Expr = Halide::Expr;

// Some of a tensor's indices, outermost first.
using Index = std::vector<Expr>;

// A named loop. Its name is part of the operator's interface, since schedules use it.
class Loop : public Expr {
  friend class Op;
  explicit Loop(const Expr& variable) : Expr(variable) {}
};

// A value that the caller supplies. A real one has the type that the operator computes in.
class Param : public Expr {
 public:
  // A real parameter in f64, as it was given.
  Expr exact() const { return exact_; }
  // Whether a choice has this value.
  Expr is(const std::string& choice) const;

 private:
  friend class Op;
  Param(const Expr& value, Expr exact, std::vector<std::string> choices = {})
      : Expr(value), exact_(std::move(exact)), choices_(std::move(choices)) {}

  Expr exact_;
  std::vector<std::string> choices_;
};

// A size: an expression, or text such as "R/2".
class Extent {
 public:
  Extent() = default;
  Extent(Expr value) : value_(std::move(value)) {}
  Extent(int value) : value_(value) {}
  Extent(const char* text) : text_(text) {}

 private:
  friend class Op;
  Expr value_;
  std::string text_;
};

// What `tensor(i, j)` gives. Use it as a value, or assign to it to define a stage.
class Element : public Expr {
 public:
  Element(const Element&) = default;

  // NOLINTBEGIN(misc-unconventional-assign-operator, bugprone-unhandled-self-assignment)
  void operator=(const Expr& value) const;
  void operator=(const Element& value) const { *this = static_cast<const Expr&>(value); }
  // NOLINTEND(misc-unconventional-assign-operator, bugprone-unhandled-self-assignment)

  // Each reduces over the reduction loops in `value`.
  void operator+=(const Expr& value) const;
  void maximize(const Expr& value) const;
  void minimize(const Expr& value) const;

  // Reduces in order, with a state of several values. `step` is given the state so far, and gives
  // the next in terms of the reduction loops. Read the result as `stage(i, j)[n]`. The values are
  // reals, or with `integers` they are int32.
  void fold(const Index& initial, const std::function<Index(const Index&)>& step,
            bool integers = false) const;
  // Reduces in whatever order the schedule likes.
  void reduce(const Reducer& reducer, const Index& term) const;
  // Each keeps the state at every index of a loop on the left: that of the terms up to there.
  void scan(const Loop& loop, const Reducer& reducer, const Index& term) const;
  void scan(const Loop& loop, const Index& initial,
            const std::function<Index(const Index&)>& step) const;
  Expr operator[](int component) const;
  // What the reducer makes of the state.
  Expr result() const;

  // Of an index tensor: whether this element is in its range. Only on a GPU can that be false.
  Expr in_range() const;

  // Leaves out the stores, or the terms of a reduction, for which the condition is false.
  Element where(const Expr& condition) const;
  // Takes only the terms from `first` up to, but not including, `end`. Both may depend on the loops
  // on the left and on tensors. A schedule that blocks the reduction skips the blocks outside.
  Element between(const Loop& loop, const Expr& first, const Expr& end) const;
  // A promise that no value of an intermediate stage matters once a loop has reached `end`, so that
  // those need not be computed. `end` may depend on its other loops and on tensors.
  Element until(const Loop& loop, const Expr& end) const;

 private:
  friend class Tensor;
  Element(std::shared_ptr<internal::Builder> builder, std::string name, std::string stage,
          Index index);
  void add_fold(internal::Stage stage, const Index& next) const;

  std::shared_ptr<internal::Builder> builder_;
  std::string name_, stage_, scanned_;
  Index index_;
  Expr condition_, needed_;
};

// An input, an output or a stage. Loads widen and stores round, so values are f32, f64, int32 or
// bool.
class Tensor {
 public:
  // Each argument is an expression or an Index. All of `...` is one index.
  template <class... Indices>
  Element operator()(const Indices&... indices) const {
    Index index;
    (append(index, indices), ...);
    return {builder_, name_, stage_, std::move(index)};
  }

  // Whether the caller gave an optional input; or a constant one's data, rather than packing it.
  Expr present() const;
  // The value as this input or output would store it.
  Expr rounded(const Expr& value) const;

 private:
  friend class Op;
  Tensor(std::shared_ptr<internal::Builder> builder, std::string name, std::string stage)
      : builder_(std::move(builder)), name_(std::move(name)), stage_(std::move(stage)) {}

  static void append(Index& index, const Expr& one) { index.push_back(one); }
  static void append(Index& index, const Index& some) {
    index.insert(index.end(), some.begin(), some.end());
  }

  std::shared_ptr<internal::Builder> builder_;
  std::string name_;   // what a read refers to
  std::string stage_;  // what an assignment defines
};

// A type that is fixed, or a variable that the caller's tensors decide.
class Type {
 public:
  Type() = default;  // T
  Type(DType fixed) : fixed_(fixed) {}

 private:
  friend class Op;
  std::optional<DType> fixed_;
  int variable_ = 0;
};

// The type variable that tensors have unless they say otherwise.
inline const Type T;

// What the stride of a tensor's last axis may be: `unit`; `mostly_unit`, where a second and slower
// kernel takes the others; or `any`, for a tensor that is never read along that axis in vectors.
using Innermost = runtime::Innermost;

struct TensorOptions {
  Type type = {};
  // An input that may be left out, and the value that it then reads as.
  std::optional<double> absent = {};
  // An input that broadcasts to its shape by NumPy's rules.
  bool broadcast = false;
  // The same, but only in the axes behind `...`.
  bool broadcast_rows = false;
  // By default `unit`, or `mostly_unit` with `broadcast` or `last_axis`.
  std::optional<Innermost> innermost = {};
  // An input that the caller may pack ahead of time, if the schedule says how.
  bool constant = false;
  // An integer parameter that says which of the caller's axes is the last one here.
  Expr last_axis = {};
  // The same for the A of "[..., A, I]". I is the caller's last axis, or has one element if A is
  // that. An output of "[..., I]" lacks the axis.
  Expr along = {};
  // An integer parameter: if not 0, the last two axes arrive as one, and this is the inner's size.
  Expr inner_size = {};
  // An output that may be this very input. It has the input's type and views.
  std::optional<Tensor> in_place = {};
  // An optional input that Python takes after the parameters, so that adding it moves none of them.
  bool after_params = false;
  // An input whose last axis the caller gives as encoded bytes. It reads as the stage NAME_decoded.
  std::optional<Encoding> encoding = {};
};

struct IndexOptions {
  // Values are in [0, below), and read as int32. Without it they are anything, and read as int64.
  Extent below = {};
  // With `below`: negative values are allowed too, and read as -1.
  bool negative = false;
  bool optional = false;
  bool after_params = false;
  // With `below`, for one axis: the values start at 0, never fall, and end at below - 1.
  bool offsets = false;
};

// The default of a parameter that the caller must set.
struct Required {};
inline constexpr Required required;

// The operator being defined. The order of declarations is the order of the C function's tensors
// and of its params struct, so a released operator only ever appends.
class Op {
 public:
  explicit Op(std::shared_ptr<internal::Builder> builder, std::string scope = "")
      : builder_(std::move(builder)), scope_(std::move(scope)) {}

  // For the header, Python's help and the reference page. Each line is a paragraph, and the first
  // is the summary that `halyard list` prints.
  void describe(const std::string& text);

  // Lets tuning change the order of the operator's reductions, and so the last bits of its results.
  // Otherwise a row's bits are the same in every batch, tuned or not.
  void relax_order();

  // Lets a schedule round the other operand of a product with an encoded input to 8 bits, with a
  // scale for each 32 values.
  void allow_int8();

  // The types that T may be: f32, f16 and bf16 unless this is called first.
  void types(const std::vector<DType>& allowed);
  // Another type variable. The default is T if that is allowed, or else f32 if that is. With
  // `only_under`, it is T unless T is that type.
  Type type(const std::string& name, const std::vector<Type>& allowed,
            std::optional<DType> only_under = {});

  // A shape is like "[B?, S, H, D]", "[..., N]" or "[P, R/2]". The first input to mention a
  // dimension decides it.
  Tensor input(const std::string& name, const std::string& shape, const TensorOptions& = {});
  Tensor output(const std::string& name, const std::string& shape, const TensorOptions& = {});
  // Read and written in place. Elements that no stage stores keep their values.
  Tensor inout(const std::string& name, const std::string& shape, const TensorOptions& = {});
  // An input of int32 or int64.
  Tensor indices(const std::string& name, const std::string& shape, const IndexOptions& = {});
  // For indices of [R, M] and lengths of [R]: only the first ceil(lengths(r) / per) of row r need
  // be in range. The others read as some value that is.
  void limit_check(const Tensor& indices, const Tensor& lengths, const Extent& per = 1);

  Param param(const std::string& name, double fallback, const std::string& doc = "");
  Param param(const std::string& name, int fallback, const std::string& doc = "");
  Param param(const std::string& name, bool fallback, const std::string& doc = "");
  Param param(const std::string& name, Required, const std::string& doc = "");
  // A real whose default is computed from sizes and earlier parameters.
  Param param(const std::string& name, const Expr& fallback, const std::string& doc = "");
  // One of several words. The first is the default.
  Param choice(const std::string& name, const std::vector<std::string>& words,
               const std::string& doc = "");
  // A boolean that changes the loops. The definition runs, and a kernel is built, for each value.
  bool variant(const std::string& name, bool fallback, const std::string& doc = "");

  // The same for one of several words. An operator's first may change the tensors' shapes too.
  std::string variant(const std::string& name, const std::vector<std::string>& words,
                      const std::string& doc = "");
  std::string variant(const std::string& name, Required, const std::vector<std::string>& words,
                      const std::string& doc = "");
  // Such a variant, which the caller must set to the name of one of these.
  Encoding encoding(const std::string& name, const std::vector<Encoding>& encodings,
                    const std::string& doc = "");
  // Several integers under one name.
  Index list(const std::string& name, const std::vector<std::optional<int>>& fallback,
             const std::string& doc = "");
  template <size_t N>
  std::array<Expr, N> list(const std::string& name,
                           const std::array<std::optional<int>, N>& fallback,
                           const std::string& doc = "") {
    std::array<Expr, N> values;
    std::ranges::copy(list(name, std::vector(fallback.begin(), fallback.end()), doc),
                      values.begin());
    return values;
  }

  // A kernel is built for each path, and a call takes the first whose condition on dimensions and
  // parameters holds, or else the last, which must suit any call. The definition runs once for
  // each, and this is its name.
  struct Path {
    std::string name;
    Expr condition = {};
  };
  std::string path(const std::vector<Path>& paths);
  // For a path's condition: whether the rows of an input [..., N] have a stride other than 1.
  Expr has_strided_rows() const;
  // A number that the algorithm leaves to the schedule, such as the size of a block.
  int size(const std::string& name, int fallback);

  // A new dimension, for the outputs and the loops. It is computed once the rules hold.
  Expr dim(const std::string& name, const Expr& value);
  // The value of a dimension, or of an expression in several: "N", "R/2".
  Expr dim(const std::string& text) const;
  // Refuses calls for which a condition on dimensions and parameters is false.
  void require(const Expr& condition, const std::string& message);

  // Along one axis of an image: element i of the output needs only `span` elements of the input,
  // from i * stride - before on. All but `span` are dimensions or parameters.
  struct WindowAxis {
    Expr input, output, stride, before, after, span;
  };
  // Promises that the operator treats each entry of a batch and each place of its window alike. The
  // CPU then computes a large call in bands of lines, which bounds its scratch memory, and joins
  // the lines of a contiguous image if the window is one pixel.
  void sliding_window(const Expr& batch, const WindowAxis& down, const WindowAxis& across);

  // Loops whose extents come from the axes that they index.
  template <class... Names>
  std::array<Loop, sizeof...(Names)> loops(const Names&... names) {
    return {loop(names)...};
  }
  Loop loop(const std::string& name, const Extent& extent = {});
  Loop reduce(const std::string& name, const Extent& extent);

  // An intermediate result.
  Tensor stage(const std::string& name);
  // Names a stage that stores to an output. Several may, to different elements. Assigning to the
  // output itself makes a stage of the output's name.
  Tensor stage(const std::string& name, const Tensor& output);

  // A stage written and scheduled in plain Halide, with Halide's order of indices. Reads of the
  // inputs are clamped to their shapes. `define` runs when the kernel is compiled.
  using Define = std::function<Halide::Func(const std::vector<Halide::Func>& inputs)>;
  Tensor halide(const std::string& name, const std::string& shape,
                const std::vector<Tensor>& inputs, Define define);

  // The same operator, with "name." before the names of new stages: pass it to a function that is
  // used twice.
  Op scope(const std::string& name) const;

 private:
  friend class internal::Builder;
  Tensor declare(const std::string& name, const std::string& shape, runtime::Role, TensorOptions);
  Tensor encoded_input(const std::string& name, const std::string& shape, const TensorOptions&,
                       const Encoding&);
  Expr resolve(const Extent& extent) const;

  std::shared_ptr<internal::Builder> builder_;
  std::string scope_;
};

}  // namespace halyard
