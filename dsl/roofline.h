// For a manifest entry whose cost is more than an expression. See docs/manifest.md.
#pragma once

#include <functional>
#include <string>

#include "dsl/origin.h"

namespace halyard {

// The least arithmetic, and the least traffic with memory, that a call can have.
struct Cost {
  double flops, bytes;
};

// Gives the value of an expression of the manifest for one workload: "Sq", "causal != 'none'".
using Evaluate = std::function<double(const std::string& expression)>;

namespace internal {
using Roofline = Cost (*)(const Evaluate&);
bool register_roofline(const char* name, Origin, Roofline function) noexcept;
}  // namespace internal

}  // namespace halyard

// At namespace scope, after `Cost name(const Evaluate&)`.
#define HALYARD_ROOFLINE(name)                                 \
  [[maybe_unused]] static const bool halyard_roofline_##name = \
      ::halyard::internal::register_roofline(#name, HALYARD_INTERNAL_ORIGIN, name)
