// The pattern table: which parts of a graph become which calls. See docs/graphs.md.
#pragma once

#include <functional>

#include "dsl/graph/graph.h"

namespace halyard::graph::internal {
struct Attempt;
}

namespace halyard::graph {

// Make one with the functions below. Its members are internal.
struct Pattern {
  enum class Form : uint8_t { any, scalar, node, view, either };

  // Gives the value that it matches a name. A name that appears twice stands for one value.
  Pattern as(const std::string& name) const;

  Form form;
  std::string kind = {};
  std::vector<Pattern> parts = {};
  std::optional<double> number = {};
  std::string name = {};
};

Pattern any(const std::string& name);
// A constant of one element; or one that is this number, within the rounding of its type.
Pattern scalar(const std::string& name);
Pattern scalar(double number);
// The whole of a node of this kind. The inputs of one that commutes match in either order.
Pattern is(const std::string& kind, const std::vector<Pattern>& inputs);
// The same, but with any inputs at all.
Pattern is(const std::string& kind);
// Any view of a node whose whole matches.
Pattern view_of(const Pattern& whole);
Pattern either(const std::vector<Pattern>& choices);
// is(kind, {first, others...}), or else just `first`.
Pattern maybe(const std::string& kind, const Pattern& first,
              const std::vector<Pattern>& others = {});

// A place where a pattern matches. Its check refuses it, or says what computes it. Any Error that
// the check throws is a refusal too.
class Match {
 public:
  explicit Match(internal::Attempt& attempt) : attempt_(attempt) {}
  internal::Attempt& attempt() const { return attempt_; }  // internal

  bool has(const std::string& name) const;
  Value operator[](const std::string& name) const;
  // What the whole pattern matches.
  Value result() const;
  // Whether the value is a view of one of the graph's inputs or outputs.
  bool is_port(const Value& value) const;

  // Otherwise the match is refused, and --explain gives this reason.
  void require(bool condition, const std::string& reason);
  // Otherwise it is dropped without a word: it was not even near.
  void assume(bool condition);

  // Calls an operator, and is refused if the operator would refuse. An output is a view of a
  // matched node, which is stored so that the view is dense. Only such a node may be used outside
  // the match.
  void call(const std::string& op, const std::map<std::string, Value>& tensors,
            const Attributes& params = {});
  // A tensor that one call of the match writes, and that later ones read.
  static Value temporary(DType dtype, const Dims& shape);
  // Writes part of a matched node. The value is a view, or new pointwise nodes, which make one
  // kernel.
  void store(const Value& part, const Value& value);

 private:
  internal::Attempt& attempt_;
};

class PatternTable {
 public:
  struct Entry {
    std::string name;
    Pattern pattern;
    std::function<void(Match&)> check;
  };

  // With all that HALYARD_PATTERNS has added.
  static const PatternTable& registered();

  // The name starts with a back end and a dot: "halyard.rmsnorm".
  void add(const std::string& name, const Pattern& pattern, std::function<void(Match&)> check);
  const std::vector<Entry>& entries() const { return entries_; }

 private:
  std::vector<Entry> entries_;
};

}  // namespace halyard::graph

namespace halyard::graph::internal {
bool register_patterns(void (*add)(graph::PatternTable&)) noexcept;
}

// At namespace scope, after `void add(PatternTable&)`.
#define HALYARD_PATTERNS(add)                                 \
  [[maybe_unused]] static const bool halyard_patterns_##add = \
      ::halyard::graph::internal::register_patterns(add)
