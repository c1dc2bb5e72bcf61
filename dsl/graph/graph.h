// A graph of tensors. See docs/graphs.md.
#pragma once

#include <concepts>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "dsl/dtype.h"
#include "dsl/graph/internal/layout.h"

namespace halyard::graph::internal {
struct Node;
struct Scope;
}  // namespace halyard::graph::internal

namespace halyard::graph {

// A view of what one node computes. Views of views are one view, so two values are equal if they
// have the same elements in the same places, however they were arrived at.
class Value {
 public:
  // These five are internal. `viewed` is as in compose().
  Value(std::shared_ptr<internal::Node> node, internal::Layout layout)
      : node_(std::move(node)), layout_(std::move(layout)) {}
  const internal::Node& node() const { return *node_; }
  const internal::Layout& layout() const;
  Value viewed(const internal::Layout& view) const;
  Value with_layout(internal::Layout layout) const { return {node_, std::move(layout)}; }

  DType dtype() const;
  int rank() const { return static_cast<int>(layout_.axes.size()); }
  Dims dims() const { return layout().dims(); }
  // Here and below, a negative axis counts from the end.
  Dim dim(int axis) const;
  // These three throw if a size that they need is symbolic.
  Shape shape() const { return dims().fixed(); }
  int64_t size(int axis) const { return dim(axis).fixed(); }
  int64_t count() const;

  // All that the node computes, as it computes it.
  Value whole() const;
  bool is_whole() const;
  bool operator==(const Value& other) const {
    return node_ == other.node_ && layout() == other.layout();
  }

  // Names the node, for messages and for the file of weights, unless it has a name.
  Value named(const std::string& name) const;

  bool is_constant() const;
  // A constant's elements, in order.
  std::vector<double> numbers() const;
  // The value of all of a constant's elements, if they have but one.
  std::optional<double> uniform() const;

  // These are views. Where strides cannot describe one, it is the view of a copy.
  Value reshaped(const Dims& shape) const;
  Value transposed(const Shape& order) const;
  Value moved(int axis, int to) const;
  Value sliced(int axis, const Dim& start, const Dim& count, int64_t step = 1) const;
  // By NumPy's rules.
  Value broadcast(const Dims& shape) const;

  Value cast(DType dtype) const;

 private:
  std::shared_ptr<internal::Node> node_;
  // It is simplified again when the graph has more rules than it had then.
  mutable internal::Layout layout_;
  mutable size_t rules_ = 0;
};

// A number, a list of numbers, a word or a tensor.
struct Attribute {
  template <class T>
    requires std::is_arithmetic_v<T>
  Attribute(T number) : numbers{static_cast<double>(number)} {
    if constexpr (std::is_integral_v<T>) integers = {static_cast<int64_t>(number)};
  }
  Attribute(std::initializer_list<double> list) : numbers(list) {}
  Attribute(std::vector<double> list) : numbers(std::move(list)) {}
  Attribute(const Shape& list) : numbers(list.begin(), list.end()), integers(list) {}
  Attribute(const Dims& list);
  Attribute(const Dim& size) : Attribute(Dims{size}) {}
  Attribute(std::string word) : text(std::move(word)) {}
  Attribute(const char* word) : text(word) {}
  Attribute(Value value) : tensor(std::move(value)) {}

  std::vector<double> numbers;
  Shape integers;  // the same with all their bits, if they were given as whole numbers
  Dims symbolic;   // in place of both, if any is not fixed
  std::optional<std::string> text;
  std::optional<Value> tensor;
};
using Attributes = std::map<std::string, Attribute>;

// From numbers, which are rounded to the type. A single one fills any shape.
Value constant(DType dtype, const Shape& shape, const std::vector<double>& numbers);
// From elements as they are stored.
Value constant_from_bytes(DType dtype, const Shape& shape, std::string bytes);

// The first output of ONNX's operator of this name: compute("Conv", {x, w}, {{"strides", {2, 2}}}).
// Most operators precompute a result of constants. Throws an Error if the inputs or the attributes
// do not suit.
Value compute(const std::string& kind, const std::vector<Value>& inputs, const Attributes& = {});

class Graph {
 public:
  struct Port {
    std::string name;
    Value value;
  };

  Graph();

  // A size that each run takes from the shapes of its inputs. It is at most `bound`, if that is
  // given.
  Dim symbol(const std::string& name, std::optional<int64_t> bound = {});
  Value input(const std::string& name, DType dtype, const Dims& shape);
  void output(const std::string& name, const Value& value);

  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }

  // The rest is internal. A graph has an alternative for each other way through its If nodes.
  explicit Graph(std::shared_ptr<internal::Scope> scope) : scope_(std::move(scope)) {}
  internal::Scope& scope() const { return *scope_; }
  std::vector<Graph> alternatives;

 private:
  void add(std::vector<Port>& ports, const Port& port);

  std::vector<Port> inputs_, outputs_;
  std::shared_ptr<internal::Scope> scope_;
};

}  // namespace halyard::graph
