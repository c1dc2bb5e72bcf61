// The shapes of an entry's tensors. One like "[..., H, D // 2]" is a pattern: a name in it takes
// its value from the first tensor that has it.
#pragma once

#include <optional>

#include "generators/internal/manifest/expression.h"

namespace halyard::internal {

using Extents = std::vector<int64_t>;

class ShapeScope {
 public:
  // Adds the tensor, and the new names in its pattern if it fits that. The pattern may be null.
  void bind(const std::string& tensor, const Extents& shape, const Expression* pattern);
  // Throws if the pattern has a name with no value. `...` is that of the first tensor to have one.
  Extents infer(const Expression& pattern) const;
  // Throws unless it fits. `...` is any number of axes.
  void verify(const Extents& shape, const Expression& pattern) const;

  Scope scope;

 private:
  Extents extents_of(const Expression& pattern, const std::optional<Extents>& rest) const;

  std::optional<Extents> first_rest_;
};

}  // namespace halyard::internal
