// One way in which a pattern matches, and what its check made of it.
#pragma once

#include "dsl/callable.h"
#include "dsl/graph/internal/node.h"
#include "dsl/graph/pattern.h"

namespace halyard::graph::internal {

// Of an operator. Without one, the only input is stored to the only output.
struct GraphCall {
  std::string op;
  std::map<std::string, Value> inputs, outputs;
  std::vector<Argument> params = {};
};

struct Attempt {
  // What Match::assume throws.
  struct Dropped : std::exception {};

  Value result;
  std::map<std::string, Value> named = {};
  Nodes nodes = {};

  const Nodes* ports = nullptr;
  int passed = 0;  // how many requirements have held
  std::vector<GraphCall> calls = {};
};

// Every way in which the pattern matches this value.
std::vector<Attempt> match(const graph::Pattern& pattern, const Value& value);

}  // namespace halyard::graph::internal
