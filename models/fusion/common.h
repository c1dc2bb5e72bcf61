// What the patterns share.
#pragma once

#include "dsl/graph/internal/node.h"
#include "dsl/graph/pattern.h"

namespace halyard::graph::internal {

struct ActivationPattern {
  std::string name;  // as the operators have it, or "none"
  Pattern pattern;

  // "_relu", or nothing.
  std::string suffix() const { return name == "none" ? "" : "_" + name; }
};

// Each activation of x, in all its spellings.
std::vector<ActivationPattern> activations_of(const Pattern& x);
Pattern silu_of(const Pattern& x);

// A named value as a vector along one axis of x. The match is refused unless the value broadcasts
// to x, and varies along no other axis.
Value per_channel(Match& m, const std::string& name, const Value& x, int axis);

// Whether it has the elements of its node in their order.
inline bool is_reshaped(const Value& x) {
  return elements_in(x) == product_of(x.node().shape) && x.layout() == Layout::dense(x.dims());
}

// The match is refused unless these have the result's shape.
void require_full(Match& m, const std::vector<std::string>& names);

// Weights that are not constant must lie as `linear` reads them, or transposing would cost more
// than fusing saves.
inline bool is_weight(const Value& w) {
  return w.rank() == 2 && (w.is_constant() || w.layout().axes[0] == Layout::Axis{{w.dim(0), 1}});
}

// NCHW as NHWC, or OIHW as OHWI. The kernels are fastest in those.
inline Value channels_last(const Value& x) { return x.moved(1, -1); }

}  // namespace halyard::graph::internal
