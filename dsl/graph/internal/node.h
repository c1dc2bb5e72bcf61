// The nodes behind values, and how the kinds of node are defined.
#pragma once

#include <set>

#include "dsl/graph/graph.h"
#include "dsl/graph/internal/symbols.h"

namespace Halide {
struct Expr;
}

namespace halyard::graph::internal {

// It holds every value of every type of whole numbers.
using Whole = __int128_t;

// A function of elements. Each form is given one for each input. A result of whole numbers is then
// wrapped to its type, and a truth value is 0 or 1.
struct Pointwise {
  double (*evaluate)(const double*);
  Halide::Expr (*lower)(const Halide::Expr*);
  bool commutes = false;
  // In place of `evaluate` where the inputs and the result are whole numbers, which a double may
  // not hold.
  Whole (*evaluate_whole)(const Whole*) = nullptr;
  // For shape arithmetic: the same on symbolic sizes, and on reals that follow from those.
  Dim (*evaluate_sizes)(const Dim*) = nullptr;
  std::optional<SizeOp> on_real_sizes = {};
};
// A cast rounds to its type, even in the middle of a generated kernel.
extern const Pointwise kIdentity, kCast;

inline const std::string kInput = "Input", kConstant = "Constant", kTemporary = "Temporary";
// primitives.h has the nodes of these kinds.
inline const std::string kSizes = "Sizes", kRange = "Range", kGather = "Gather",
                         kRecurrence = "Recurrence";

// It has one output, which is dense. Only its name ever changes.
struct Node {
  std::string kind;
  DType dtype;
  Dims shape;
  std::vector<Value> inputs = {};
  Attributes attributes = {};
  const Pointwise* pointwise = nullptr;
  // Of a reduction along the last axis, a scan or a scatter: what merges two elements.
  const Pointwise* merge = nullptr;
  mutable std::string data = {};  // of a constant: read it with stored_bytes()
  mutable std::function<std::string()> make_data = {};
  Dims sizes = {};                         // the elements of Sizes
  std::shared_ptr<const Graph> body = {};  // of a recurrence
  std::shared_ptr<Symbols> symbols = {};   // of the graph that it depends on, if any

  std::string name = {};
  uint64_t serial = 0;  // larger than those of its inputs
  uint64_t origin = 0;  // the same for the nodes that spell out one of ONNX's operators
  int depth = 0;

  bool is_source() const { return kind == kInput || kind == kConstant || kind == kSizes; }
  // Whether a generated kernel can compute it: in the middle of an expression; or at all.
  bool is_elementwise() const { return pointwise != nullptr || kind == kGather; }
  bool is_generated() const {
    return is_elementwise() || kind == kRange || attributes.contains("identity");
  }
  Shape integers(const std::string& attribute) const;
  Dims dims(const std::string& attribute) const;
  const std::string& stored_bytes() const;
};

struct BySerial {
  bool operator()(const Node* a, const Node* b) const { return a->serial < b->serial; }
};
using Nodes = std::set<const Node*, BySerial>;

// Graphs are walked and freed by recursion.
constexpr int kMostDepth = 10000;

Value add_node(Node node);
// While the outermost of these lives, the nodes that this thread makes have one origin.
class SameOrigin {
 public:
  SameOrigin();
  ~SameOrigin();
  SameOrigin(const SameOrigin&) = delete;
  SameOrigin& operator=(const SameOrigin&) = delete;

 private:
  uint64_t before_;
};
// The inputs broadcast to each other. A result of constants is precomputed.
Value add_pointwise(const std::string& kind, const Pointwise& function, DType dtype,
                    const std::vector<Value>& inputs);
Value converted(const Value& value, DType dtype);

// A node that holds the value densely.
Value copy_of(const Value& value);

// With one element along each axis on which it only repeats itself.
Value unbroadcast(const Value& value);
inline Dim elements_in(const Value& value) { return product_of(value.dims()); }
inline bool is_scalar(const Value& value) { return elements_in(unbroadcast(value)) == 1; }
// The inputs of an elementwise node, as this view of it sees them, if strides can describe that.
std::optional<std::vector<Value>> inputs_as_seen(const Value& value);

// Two symbolic sizes are required to be equal: neither is taken to be 1.
Dims broadcast_shape(const Dims& a, const Dims& b);
// From 0 to rank - 1. Throws if there is no such axis.
int axis_of(int64_t axis, int rank);
// Null if it has none.
std::shared_ptr<Symbols> symbols_in(const Layout& layout);

// "[1, 3, 224, 224]", and "f32[1, 3, 224, 224]".
std::string to_text(const Dims& shape);
std::string type_text(const Value& value);

}  // namespace halyard::graph::internal
