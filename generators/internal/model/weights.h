// A model's file of weights.
#pragma once

#include "dsl/graph/internal/lowering.h"
#include "generators/internal/safetensors.h"

namespace halyard::graph::internal {

// Whether a file that starts so was written by Halyard, and is no checkpoint of the user's.
bool is_weights_file(std::string_view start);

class Weights {
 public:
  // Sets the places and the checksums of the weights' buffers.
  explicit Weights(Lowered& lowered);
  Weights(const Weights&) = delete;
  Weights& operator=(const Weights&) = delete;

  const SafetensorsFile& file() const { return *file_; }

 private:
  std::map<std::string, std::string> data_;
  std::optional<SafetensorsFile> file_;
};

}  // namespace halyard::graph::internal
