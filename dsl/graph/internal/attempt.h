// One way in which a pattern matches, and what its check made of it.
#pragma once

#include "dsl/callable.h"
#include "dsl/graph/internal/node.h"
#include "dsl/graph/pattern.h"
#include "dsl/internal/driver/catalog.h"

namespace halyard::graph::internal {

// An operator that is registered, or one that is generated for a graph.
struct Kernel {
  Kernel(std::string identity, CatalogEntry entry)
      : identity(std::move(identity)),
        entry(std::move(entry)),
        interface(this->entry.interface()) {}
  // It is made once for each identity.
  static std::shared_ptr<const Kernel> find(const std::string& identity,
                                            const std::function<CatalogEntry()>& make);
  // The same, for an algorithm that takes the schedules which are registered as `schedules`.
  static std::shared_ptr<const Kernel> generate(const std::string& identity,
                                                const std::string& name,
                                                const std::string& schedules,
                                                const std::function<void(Op&)>& algorithm);

  std::string identity;
  CatalogEntry entry;
  Interface interface;
};

// Without a kernel, the only input is stored to the only output.
struct GraphCall {
  std::shared_ptr<const Kernel> kernel;
  std::map<std::string, Value> inputs, outputs;
  std::vector<Argument> params = {};
  std::map<std::string, Value> sized =
      {};  // the parameters that are not fixed, as tensors of sizes
};

// Calls `use` with sizes for the symbols, as in typical(), until it does not throw. Then returns
// that size.
int64_t find_example(bool is_fixed, const std::function<void(int64_t size)>& use);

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

// Match::call, for any kernel.
void add_call(graph::Match& match, const std::shared_ptr<const Kernel>& kernel,
              const std::map<std::string, Value>& tensors, const Attributes& params = {});

// Every way in which the pattern matches this value.
std::vector<Attempt> match(const graph::Pattern& pattern, const Value& value);

}  // namespace halyard::graph::internal
