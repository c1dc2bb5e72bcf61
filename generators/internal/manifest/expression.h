// The part of Python's expressions that manifests use, with Python's meaning. Nothing is executed.
#pragma once

#include <map>
#include <set>

#include "generators/internal/manifest/value.h"

namespace halyard::internal {

constexpr size_t kMaxExpressionBytes = 4096;
constexpr int kMaxExpressionDepth = 32;

using Scope = std::map<std::string, Value>;

struct Expression {
  enum class Kind : uint8_t {
    constant,
    name,
    ellipsis,  // only in a shape
    sequence,  // `value` is an empty one of its kind
    unary,
    arithmetic,   // from left to right, with a word between each two operands
    comparison,   // the same
    logic,        // the same
    conditional,  // then, if, else
    attribute,
    index,
    slice,  // of the first operand: start, stop, step
    call,
  };

  static Expression parse(std::string_view text);

  Value evaluate(const Scope& scope) const;
  // Every name in it, also those that `and`, `or` and `if` might never reach.
  std::set<std::string> names() const;

  Kind kind = Kind::constant;
  std::vector<std::string> words = {};
  std::vector<Expression> operands = {};
  Value value = {};
};

}  // namespace halyard::internal
