// A partitioned model, for people.
#pragma once

#include "generators/internal/archive.h"
#include "generators/internal/model/tables.h"

namespace halyard::graph::internal {

// What loading the model on this machine would find.
struct Footprint {
  // After the archive is compiled.
  Footprint(const ModelTables& model, const Archive& archive);

  // Of each group. There is none where a vendor decides, or if this machine cannot ask the kernel.
  std::vector<std::optional<size_t>> scratch;
  Target target;
  bool is_dynamic = false;  // and then there are no figures
  size_t workspace = 0;
  int64_t most_alive = 0;  // in tensors between the steps
};

std::string explain(const ModelTables& model, const Footprint& footprint);

// For Graphviz.
std::string draw(const Cut& cut, const Footprint& footprint);

}  // namespace halyard::graph::internal
