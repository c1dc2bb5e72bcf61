// The text of a model's library.
#pragma once

#include "backends/vendors.h"
#include "generators/internal/model/tables.h"
#include "generators/internal/safetensors.h"

namespace halyard::graph::internal {

// `vendor` is null unless a step is offloaded.
LibraryText write_model_api(const std::string& name, const ModelTables& model,
                            const SafetensorsFile& weights, const VendorLibrary* vendor);

}  // namespace halyard::graph::internal
