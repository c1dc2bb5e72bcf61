// Views of buffers, and the loops that walk through several at once.
#pragma once

#include "dsl/dtype.h"
#include "dsl/graph/internal/layout.h"

namespace halyard::graph::internal {

struct Placed {
  int buffer;
  DType dtype;
  Layout layout;

  bool operator==(const Placed&) const = default;
};

// Dense, with its axes in the order that another tensor's have in memory.
Layout dense_like(const Dims& shape, const Layout& model);

// For layouts of one shape, of which the last is written: the same elements, as one or more axes of
// rows and a last axis for vectors to lie along. With `keeps_last`, that is their own last axis.
// There is no result if their modes do not line up.
std::optional<std::vector<Layout>> as_rows(const std::vector<Layout>& layouts, bool keeps_last);

}  // namespace halyard::graph::internal
