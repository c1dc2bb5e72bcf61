// The nodes behind values, and how the kinds of node are defined.
#pragma once

#include <set>

#include "dsl/graph/graph.h"

namespace Halide {
struct Expr;
}

namespace halyard::graph::internal {

// A function of elements. Each form is given one for each input.
struct Pointwise {
  double (*evaluate)(const double*);
  Halide::Expr (*lower)(const Halide::Expr*);
  bool commutes = false;
  // In place of `evaluate` where the inputs and the result are whole numbers, which a double may
  // not hold.
  int64_t (*evaluate_whole)(const int64_t*) = nullptr;
};
// A cast rounds to its type, even in the middle of a generated kernel.
extern const Pointwise kIdentity, kCast;

inline const std::string kInput = "Input", kConstant = "Constant", kTemporary = "Temporary";

// It has one output, which is dense. Only its name ever changes.
struct Node {
  std::string kind;
  DType dtype;
  Shape shape;
  std::vector<Value> inputs = {};
  Attributes attributes = {};
  const Pointwise* pointwise = nullptr;
  std::string data = {};  // of a constant

  std::string name = {};
  uint64_t serial = 0;  // larger than those of its inputs
  uint64_t origin = 0;  // the same for the nodes that spell out one of ONNX's operators
  int depth = 0;

  bool is_source() const { return kind == kInput || kind == kConstant; }
  Shape integers(const std::string& attribute) const;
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

// A node that holds the value densely.
Value copy_of(const Value& value);

// Whether these are constants, and a result of so many elements is small enough to keep: no larger
// than one of them, or than 2^26.
bool can_precompute(const std::vector<Value>& inputs, int64_t count);
// A constant's elements, in order.
std::string bytes_of(const Value& constant);
// Those of a constant of i64, and such a constant.
Shape integers_of(const Value& constant);
Value integer_constant(const Shape& shape, const Shape& integers);
// With one element along each axis on which it only repeats itself.
Value unbroadcast(const Value& value);
Shape broadcast_shape(const Shape& a, const Shape& b);
// From 0 to rank - 1. Throws if there is no such axis.
int axis_of(int64_t axis, int rank);

// "[1, 3, 224, 224]", and "f32[1, 3, 224, 224]".
std::string to_text(const Shape& shape);
std::string type_text(const Value& value);

}  // namespace halyard::graph::internal
