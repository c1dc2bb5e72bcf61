// Where each element of a view lies. It is CuTe's algebra of layouts, cut down to what views need.
#pragma once

#include <functional>

#include "dsl/graph/dim.h"

namespace halyard::internal {}

namespace halyard::graph::internal {

using namespace halyard::internal;
using Shape = graph::Shape;

// Each throws if a size is negative, or if there would be more axes or elements than a graph may
// have.
int64_t count_of(const Shape& shape);
Dim product_of(const Dims& dims);

// An index along an axis is taken apart into digits, each with a stride of its own. So the heads
// that `repeat_interleave` makes are one axis: {{heads, size}, {copies, 0}}. Equal views have equal
// layouts, since no mode has one element, and none continues the next.
struct Layout {
  struct Mode {
    Dim extent, stride;
    bool operator==(const Mode&) const = default;
  };
  using Axis = std::vector<Mode>;  // outermost first

  static Layout dense(const Dims& shape);
  static Layout strided(const Dims& shape, const Dims& strides, const Dim& offset = 0);

  bool operator==(const Layout&) const = default;
  // The same, in that form again after rules have made some sizes equal.
  Layout simplified() const;
  bool is_fixed() const;
  Dims dims() const;
  // Unless an axis has several modes. One of a single element has the stride 0.
  std::optional<Dims> strides() const;
  // The modes of all the axes, as if they were one.
  Axis flattened() const;
  // For a view that has each element of a dense tensor once: where that tensor's elements lie if it
  // is the view that is stored densely.
  std::optional<Layout> inverse() const;
  // For a fixed one: calls f(position, count, stride) for each run along the innermost mode, in
  // order.
  void for_each_run(const std::function<void(int64_t, int64_t, int64_t)>& f) const;

  std::vector<Axis> axes;
  Dim offset = 0;
};

// `view` counts through the elements of a tensor in order, and `storage` says where those lie.
// There is no result if modes cannot be shown to describe it.
std::optional<Layout> compose(const Layout& storage, const Layout& view);

}  // namespace halyard::graph::internal
