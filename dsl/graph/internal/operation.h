// One use of an operator of ONNX's. Its definition, in models, turns it into nodes and views.
#pragma once

#include <functional>

#include "dsl/error.h"
#include "dsl/graph/internal/scope.h"

namespace halyard::graph::internal {

// The version of ONNX's operators that compute() means, and the oldest that a model may have.
constexpr int kLatestOpset = 24, kOldestOpset = 7;

// For what is valid in ONNX, and only missing here.
class Unsupported : public Error {
 public:
  explicit Unsupported(const std::string& what) : Error(what + " is not supported") {}
};

// Each function throws if there is no such thing, or if it has another form.
class Operation {
 public:
  Operation(std::vector<std::optional<Value>> inputs, Attributes attributes,
            int opset = kLatestOpset, int outputs = 1)
      : opset(opset),
        outputs(outputs),
        inputs_(std::move(inputs)),
        attributes_(std::move(attributes)) {}

  // An input or an attribute that the definition does not ask for is refused.
  std::vector<Value> expand(const std::string& kind);

  bool has(size_t input) const { return input < inputs_.size() && inputs_[input]; }
  Value operator[](size_t input);
  std::vector<Value> all_inputs();
  std::optional<Value> optional(size_t input) {
    return has(input) ? std::optional((*this)[input]) : std::nullopt;
  }
  // For an input that cannot change the result.
  void ignore(size_t input) { read_.insert(input); }

  bool has(const std::string& name) const { return attributes_.contains(name); }
  double real(const std::string& name, std::optional<double> fallback = {});
  int64_t integer(const std::string& name, std::optional<int64_t> fallback = {});
  std::vector<double> reals(const std::string& name);
  Shape integers(const std::string& name, const std::optional<Shape>& fallback = {});
  // With all their bits, where integers() keeps to what any size can be.
  Shape exact_integers(const std::string& name);
  std::string text(const std::string& name, const std::string& fallback);
  std::vector<std::string> words(const std::string& name);
  Value tensor(const std::string& name);
  // What was an attribute, and in later versions is a constant input.
  Shape integers(const std::string& name, size_t input, const std::optional<Shape>& fallback = {});
  // The same, for what may be symbolic or depend on data.
  Dims sizes(const std::string& name, size_t input, const std::optional<Dims>& fallback = {});
  // For an attribute whose other values are not supported.
  void expect(const std::string& name, int64_t value);
  void ignore(const std::string& name) { asked_.insert(name); }

  const int opset, outputs;
  // A definition returns the first output, and leaves any others here.
  std::vector<Value> more;
  std::set<int> unsupported_outputs;  // those of them that only keep a later one in its place
  // Of the graph, if it comes from a model.
  Scope* scope = nullptr;

 private:
  const graph::Attribute& find(const std::string& name);

  std::vector<std::optional<Value>> inputs_;
  Attributes attributes_;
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
