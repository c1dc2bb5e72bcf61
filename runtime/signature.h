// All that the runtime knows of an operator. The DSL fills it in, and a generated library holds it
// as plain bytes: hence no pointers, and no padding that could make two builds differ.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include "runtime/api.h"

namespace halyard::runtime {

constexpr int kMaxRank = HALYARD_MAX_RANK;
constexpr int kMaxTensors = 16;
constexpr int kMaxParams = 24;
constexpr int kMaxSymbols = 64;
constexpr int kMaxTypeVariables = 6;
constexpr int kMaxSelectors = 8;
constexpr int kMaxChoices = 16;
// Halide's extents are 32-bit, and a split rounds them up.
constexpr int64_t kMaxExtent = INT32_MAX - (1 << 24);
// How many of the axes behind `...` a kernel takes, once the runtime has merged those it can.
constexpr int kRowAxes = 3;

// An index into one of Signature's lists.
using Id = int16_t;
constexpr Id kNone = -1;

template <class T, int N>
struct List {
  std::array<T, N> items;
  int16_t count;

  const T& operator[](int i) const { return items[i]; }
  T& operator[](int i) { return items[i]; }
  const T* begin() const { return items.data(); }
  const T* end() const { return items.data() + count; }
};

enum class Element : int16_t { f32, f16, bf16, f64, i32, i64, i8, u8, boolean, i16, u16, u32, u64 };

// kDLBool, which DLPack has had since 0.8.
constexpr uint8_t kBoolCode = 6;

struct ElementInfo {
  const char* name;
  DLDataType dtype;
};

// No variable of the runtime is `inline`: GCC would make it a symbol that cannot be localised.
[[maybe_unused]] constexpr std::array<ElementInfo, 13> kElements = {{{"f32", {kDLFloat, 32, 1}},
                                                                     {"f16", {kDLFloat, 16, 1}},
                                                                     {"bf16", {kDLBfloat, 16, 1}},
                                                                     {"f64", {kDLFloat, 64, 1}},
                                                                     {"i32", {kDLInt, 32, 1}},
                                                                     {"i64", {kDLInt, 64, 1}},
                                                                     {"i8", {kDLInt, 8, 1}},
                                                                     {"u8", {kDLUInt, 8, 1}},
                                                                     {"bool", {kBoolCode, 8, 1}},
                                                                     {"i16", {kDLInt, 16, 1}},
                                                                     {"u16", {kDLUInt, 16, 1}},
                                                                     {"u32", {kDLUInt, 32, 1}},
                                                                     {"u64", {kDLUInt, 64, 1}}}};

constexpr const ElementInfo& info(Element e) { return kElements[static_cast<int>(e)]; }
constexpr int bytes_of(Element e) { return info(e).dtype.bits / 8; }
constexpr bool is_integer(Element e) { return e >= Element::i32; }
constexpr int16_t bit(Element e) { return static_cast<int16_t>(1 << static_cast<int>(e)); }

// A symbol is a number known at the call: a size, a parameter, or a fact about a tensor. Every
// symbol is an argument of the kernel. The first few are the same for all operators.
constexpr Id kRows = 0;    // the product of the axes behind `...`
constexpr Id kExtent = 1;  // the extent of the axis being matched
// A kernel takes a row's number apart by dividing it by the extents of all but the outermost of the
// kRowAxes, innermost first. Each has three symbols, so that this costs no division:
// n / extent = n * multiplier >> shift, where the multiplier is unsigned.
struct RowDivisor {
  Id extent, multiplier, shift;
};
[[maybe_unused]] constexpr std::array<RowDivisor, kRowAxes - 1> kRowDivisors = {
    {{2, 3, 4}, {5, 6, 7}}};
constexpr Id kFirstSymbol = 8;

struct Symbol {
  Id name;
  int16_t is_real;  // otherwise it is an int32
};

enum class Opcode : int16_t {
  constant,
  symbol,  // `a` is the index of one
  add,
  subtract,
  multiply,
  divide,
  floor_divide,
  modulo,
  min,
  max,
  equal,
  less,
  less_equal,
  both,
  either,
  negate,
  select,
};

// A node of an expression over the symbols. Integers below 2^53 are exact.
struct Node {
  Opcode opcode;
  Id a, b, c;
};

// The bits of a double.
using Constant = std::array<int16_t, 4>;

// The last is the address of what the operator's pack function wrote. Its symbol says if it is set.
enum class ParamKind : int16_t { real, integer, boolean, choice, packed };

struct ParamSpec {
  ParamKind kind;
  Id symbol;
  Id field;         // which 8-byte field of the params struct, after `size`
  Id fallback;      // a constant; NaN if the default is "unset"
  int16_t choices;  // how many values a boolean or a choice has
  Id selector;      // if each value has a kernel of its own: its place in the Key
  Id words;         // and for a choice, the text of its first word, which the others follow
};

struct TypeVariable {
  Id name;
  int16_t allowed;  // a bit for each Element
  int16_t or_t;     // T's type is allowed too
  int16_t under;    // the types of T for which `allowed` counts

  constexpr int given(Element t) const {
    return ((under & bit(t)) != 0 ? allowed : 0) | (or_t != 0 ? bit(t) : 0);
  }
};

struct AxisSpec {
  Id text;           // as the definition spells it
  Id extent;         // a node
  Id binds;          // the symbol that this axis is the first to determine, if any
  Id solution;       // that symbol's value, as a node over kExtent; kNone if it is just the extent
  int16_t optional;  // `B?`, only ever the first axis
};

enum class Role : int16_t { input, output, inout };

// Which of a tensor's axes may have one element where more are expected.
enum class Broadcast : int16_t { none, rows, all };

// What the stride of a tensor's last axis may be.
enum class Innermost : int16_t {
  unit,
  mostly_unit,  // if it is not 1, the call is slower
  any,
};

struct TensorSpec {
  Id name;
  Role role;
  Id argument;  // its place among the function's tensors, or
  Id field;     // if it is optional, in the params struct
  Id type;      // a type variable; kNone for an index tensor
  int16_t has_rows;
  Broadcast broadcast;
  Innermost innermost;
  List<AxisSpec, kMaxRank> axes;
  Id like;             // an output: the input that it may be, and whose form it takes
  Id moved_axis;       // a symbol: which axis to treat as the last
  int16_t keeps_last;  // or as the last but one, before the caller's last or an axis of one element
  Id split_axis;     // a symbol: if positive, the last axis stands for two, the inner of this size
  Id present, wide;  // symbols: it was given; it is int64
  Id low, high;      // nodes: the range of an index tensor's values
  int16_t offsets;   // they rise from the lowest of those to the highest
  // A tensor and a node: of each row, only the first ceil(lengths[row] / per) values are used.
  Id lengths, per;
  int16_t late;  // an input with a derived dimension, which is matched with the outputs
};

struct Rule {
  Id condition, message;
};

// A symbol that is computed once the inputs have been matched and the rules hold.
struct Derived {
  Id symbol, value;
  Id selector;  // if it picks one of the operator's paths: its place in the Key
  Id words;     // and the text of the first path's name, which the others follow
};

// Of an operator that slides a window down a batch of images, and so may be computed in bands.
// These are symbols, but for `span`, which is a node: how many rows of the input a window covers.
struct WindowAxis {
  Id input, output, stride, before, after;  // symbols
  Id span;                                  // a node
};

struct SlidingWindow {
  Id is_declared;
  Id batch;  // a symbol
  WindowAxis down, across;
};

struct Signature {
  Id name;
  Id form;            // a parameter: the operator has a signature for each of its values
  uint16_t packable;  // a bit for each tensor that can be packed
  int16_t arguments, fields;
  int16_t rows_independent;  // the kernel may be called on any subset of the rows
  Id strided;  // a symbol, if a path asks: some input's last axis has a stride other than 1
  SlidingWindow window;
  List<TensorSpec, kMaxTensors> tensors;
  List<Id, kMaxTensors> stores;  // the tensor behind each of the kernel's outputs
  List<ParamSpec, kMaxParams> params;
  List<TypeVariable, kMaxTypeVariables> types;  // T is the first
  List<Symbol, kMaxSymbols> symbols;
  List<Rule, 24> rules;
  List<Derived, 8> derived;
  List<Node, 256> nodes;
  List<Constant, 64> constants;
  List<char, 2048> texts;

  bool is_constant(int tensor) const { return (packable >> tensor & 1) != 0; }
  const char* text(Id id) const { return &texts[id]; }
};
static_assert(std::has_unique_object_representations_v<Signature>);

// Names one of an operator's kernels: four bits for each type variable and selector, and a flag.
using Key = uint64_t;
constexpr Key type_key(int variable, Element e) { return static_cast<Key>(e) << (4 * variable); }
constexpr Key selector_key(int selector, int value) {
  return static_cast<Key>(value) << (4 * (kMaxTypeVariables + selector));
}
// The elements along the last axis of some tensor are not adjacent.
constexpr Key kStridedKey = Key{1} << 63;

constexpr bool may_be_strided(const TensorSpec& t) {
  return t.axes.count > 0 && t.innermost == Innermost::mostly_unit;
}

// On the CPU, the runtime copies such a tensor to where its stride is 1, a tile at a time.
constexpr bool is_staged(const Signature& signature, const TensorSpec& t) {
  return may_be_strided(t) && signature.rows_independent != 0 && t.has_rows != 0 &&
         t.axes.count == 1;
}

// Of those, one that broadcasts is also read where it lies if its stride is 0.
constexpr bool may_repeat(const Signature& signature, const TensorSpec& t) {
  return is_staged(signature, t) && t.broadcast == Broadcast::all && t.type != kNone;
}

// A tensor that is not staged needs a kernel of its own, which takes an element at a time.
constexpr bool needs_strided_kernel(const Signature& signature, const TensorSpec& t) {
  return may_be_strided(t) && !is_staged(signature, t);
}

// Whether a kernel may take the stride of the last axis to be 1.
constexpr bool is_dense(const TensorSpec& t, bool strided) {
  return t.axes.count > 0 && (t.innermost == Innermost::unit || (may_be_strided(t) && !strided));
}

}  // namespace halyard::runtime
