// A model's file of weights.
#pragma once

#include <deque>

#include "dsl/graph/graph.h"
#include "generators/internal/safetensors.h"
#include "runtime/model/table.h"

namespace halyard::graph::internal {

// Whether a file that starts so was written by Halyard, and is no checkpoint of the user's.
bool is_weights_file(std::string_view start);

class Weights {
 public:
  // Returns its index. Equal constants are stored once.
  int add(const Value& constant);
  int64_t bytes(int index) const { return std::ssize(tensors_.at(names_[index]).data); }
  SafetensorsFile file() const;
  std::vector<runtime::Weight> table(const SafetensorsFile& file) const;

 private:
  std::vector<Value> kept_;
  std::deque<std::string> copies_;  // of those that are not stored as their nodes are
  std::vector<std::string> names_;
  std::map<std::string, TensorBytes> tensors_;
  std::map<std::string, int> by_digest_;
};

}  // namespace halyard::graph::internal
