// Views of buffers, and the loops that walk through several at once.
#pragma once

#include "dsl/graph/internal/layout.h"
#include "runtime/model/model.h"

namespace halyard::graph::internal {

struct Placed {
  int buffer;
  runtime::Element dtype;
  Layout layout;
};

// Each axis must be one mode.
runtime::Operand to_operand(const Placed& placed, int tensor);

// Dense, with its axes in the order that another tensor's have in memory.
Layout dense_like(const Shape& shape, const Layout& model);

// For layouts of one shape, of which the last is written: the same elements, as one or more axes of
// rows and a last axis for vectors to lie along. There is no result if their modes do not line up.
std::optional<std::vector<Layout>> as_rows(const std::vector<Layout>& layouts);

}  // namespace halyard::graph::internal
