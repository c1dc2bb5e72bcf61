// One use of an operator of ONNX's. Its definition, in models, turns it into nodes and views.
#pragma once

#include <functional>

#include "dsl/graph/internal/node.h"

namespace halyard::graph::internal {

// The version of ONNX's operators that compute() means, and the oldest that a model may have.
constexpr int kLatestOpset = 24, kOldestOpset = 7;

// ONNX's numbers for the types that definitions know by name.
enum OnnxType : uint8_t { kUnknownType = 0, kInt64 = 7, kBool = 9 };

// Each function throws if there is no such thing, or if it has another form.
class Operation {
 public:
  Operation(std::vector<std::optional<Value>> inputs, Attributes attributes,
            int opset = kLatestOpset, int outputs = 1, std::vector<int> types = {})
      : opset(opset),
        outputs(outputs),
        inputs_(std::move(inputs)),
        attributes_(std::move(attributes)),
        types_(std::move(types)) {}

  // An input or an attribute that the definition does not ask for is refused.
  std::vector<Value> expand(const std::string& kind);

  bool has(size_t input) const { return input < inputs_.size() && inputs_[input]; }
  Value operator[](size_t input);
  std::vector<Value> all_inputs();
  // Whole numbers and truth values are all held as i64. This is the type that the model gives one,
  // if it has come from a model.
  int type(size_t input) const { return input < types_.size() ? types_[input] : kUnknownType; }

  bool has(const std::string& name) const { return attributes_.contains(name); }
  double real(const std::string& name, std::optional<double> fallback = {});
  int64_t integer(const std::string& name, std::optional<int64_t> fallback = {});
  std::vector<double> reals(const std::string& name);
  Shape integers(const std::string& name, const std::optional<Shape>& fallback = {});
  // With all their bits, where integers() keeps to what any size can be.
  Shape exact_integers(const std::string& name);
  std::string text(const std::string& name, const std::string& fallback);
  Value tensor(const std::string& name);
  // What was an attribute, and in later versions is a constant input.
  Shape integers(const std::string& name, size_t input, const std::optional<Shape>& fallback = {});
  // For an attribute whose other values are not supported.
  void expect(const std::string& name, int64_t value);
  void ignore(const std::string& name) { asked_.insert(name); }

  const int opset, outputs;
  // A definition returns the first output, and leaves any others here.
  std::vector<Value> more;
  // Of the outputs, unless that is the first input's.
  std::optional<int> result_type;

 private:
  const graph::Attribute& find(const std::string& name);

  std::vector<std::optional<Value>> inputs_;
  Attributes attributes_;
  std::vector<int> types_;
  std::set<std::string> asked_;
  std::set<size_t> read_;
};

using Definitions = std::map<std::string, std::function<Value(Operation&)>>;
bool register_definitions(void (*add)(Definitions&)) noexcept;
bool is_defined(const std::string& kind);

}  // namespace halyard::graph::internal

#define HALYARD_DEFINITIONS(add)                                 \
  [[maybe_unused]] static const bool halyard_definitions_##add = \
      ::halyard::graph::internal::register_definitions(add)
