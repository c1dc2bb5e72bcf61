// Where each element of a view lies. It is CuTe's algebra of layouts, cut down to what views need.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

namespace halyard::internal {}

namespace halyard::graph::internal {

using namespace halyard::internal;

using Shape = std::vector<int64_t>;

// Throws if a size is negative, or if there would be more axes or elements than a graph may have.
int64_t count_of(const Shape& shape);

// An index along an axis is taken apart into digits, each with a stride of its own. So the heads
// that `repeat_interleave` makes are one axis: {{heads, size}, {copies, 0}}. Equal views have equal
// layouts, since no mode has one element, and none continues the next.
struct Layout {
  struct Mode {
    int64_t extent, stride;
    bool operator==(const Mode&) const = default;
  };
  using Axis = std::vector<Mode>;  // outermost first

  static Layout dense(const Shape& shape);
  static Layout strided(const Shape& shape, const Shape& strides, int64_t offset = 0);

  bool operator==(const Layout&) const = default;
  Shape shape() const;
  // Unless an axis has several modes. One of a single element has the stride 0.
  std::optional<Shape> strides() const;
  // The modes of all the axes, as if they were one.
  Axis flattened() const;
  // For a view that has each element of a dense tensor once: where that tensor's elements lie if it
  // is the view that is stored densely.
  std::optional<Layout> inverse() const;
  // Calls f(position, mode) for each run along the innermost mode, in order.
  void for_each_run(const std::function<void(int64_t, const Mode&)>& f) const;

  std::vector<Axis> axes;
  int64_t offset = 0;
};

// `view` counts through the elements of a tensor in order, and `storage` says where those lie.
// There is no result if modes cannot describe it.
std::optional<Layout> compose(const Layout& storage, const Layout& view);

}  // namespace halyard::graph::internal
