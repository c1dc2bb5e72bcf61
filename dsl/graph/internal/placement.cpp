#include "dsl/graph/internal/placement.h"

#include <numeric>
#include <ranges>
#include <set>
#include <utility>

#include "base/text.h"

namespace halyard::graph::internal {
namespace {

// A row that is shorter costs more in finding it than a longer one does in scattering it.
constexpr int64_t kShortRow = 8;

struct Walk {
  int64_t extent;
  Shape strides;  // one for each layout
};

// Cuts an axis wherever one of the layouts has it cut.
bool refine(const std::vector<Layout>& layouts, size_t axis, std::vector<Walk>& walks) {
  std::set<int64_t> cuts;
  for (const Layout& layout : layouts) {
    int64_t inside = 1;
    for (const Layout::Mode& mode : layout.axes[axis] | std::views::reverse)
      cuts.insert(inside *= mode.extent);
  }
  int64_t inside = 1;
  for (const int64_t cut : cuts) {
    if (cut % inside != 0) return false;
    Walk& walk = walks.emplace_back(Walk{cut / inside, {}});
    for (const Layout& layout : layouts) {
      int64_t steps = inside;
      auto mode = layout.axes[axis].rbegin();
      for (; steps >= mode->extent; ++mode) steps /= mode->extent;
      walk.strides.push_back(steps * mode->stride);
    }
    inside = cut;
  }
  return true;
}

bool continues(const Walk& outer, const Walk& inner) {
  return std::ranges::equal(outer.strides, inner.strides, {}, {},
                            [&](int64_t s) { return s * inner.extent; });
}

}  // namespace

runtime::Operand to_operand(const Placed& placed, int tensor) {
  const Shape shape = placed.layout.shape();
  if (shape.size() > runtime::kMaxRank)
    fail("its strides need more than {} axes", runtime::kMaxRank);
  runtime::Operand operand{tensor,
                           placed.buffer,
                           placed.layout.offset * bytes_of(placed.dtype),
                           placed.dtype,
                           static_cast<int32_t>(shape.size()),
                           {},
                           {}};
  std::ranges::copy(shape, operand.shape.begin());
  std::ranges::copy(*placed.layout.strides(), operand.strides.begin());
  // As if it were compact, for those who look at the stride of a single element.
  for (size_t i = shape.size(); i-- > 0;) {
    if (shape[i] == 1)
      operand.strides[i] = i + 1 < shape.size() ? operand.strides[i + 1] * shape[i + 1] : 1;
  }
  return operand;
}

Layout dense_like(const Shape& shape, const Layout& model) {
  const std::optional<Shape> given = model.strides();
  if (!given || given->size() != shape.size()) return Layout::dense(shape);
  // An axis with no stride of its own stays outside the next.
  Shape keys = *given, order(shape.size()), strides(shape.size());
  for (size_t i = shape.size(); i-- > 0;)
    keys[i] = keys[i] != 0 ? std::abs(keys[i]) : i + 1 < shape.size() ? keys[i + 1] : 0;
  if (!shape.empty() && model.shape()[0] == 1) keys[0] = INT64_MAX;
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t i) { return keys[i]; });
  int64_t stride = 1;
  for (const int64_t i : order | std::views::reverse)
    strides[i] = std::exchange(stride, stride * shape[i]);
  return Layout::strided(shape, strides);
}

std::optional<std::vector<Layout>> as_rows(const std::vector<Layout>& layouts) {
  std::vector<Walk> pieces, walks;
  for (size_t axis = 0; axis < layouts[0].axes.size(); ++axis) {
    if (!refine(layouts, axis, pieces)) return {};
  }
  std::ranges::stable_sort(pieces, std::greater(),
                           [](const Walk& w) { return std::abs(w.strides.back()); });
  for (const Walk& piece : pieces) {
    if (!walks.empty() && continues(walks.back(), piece)) {
      walks.back() = {walks.back().extent * piece.extent, piece.strides};
    } else {
      walks.push_back(piece);
    }
  }
  if (!walks.empty() && walks.back().extent < kShortRow) {
    const auto longest = std::ranges::max_element(walks, {}, &Walk::extent);
    if (longest->extent >= kShortRow) std::rotate(longest, longest + 1, walks.end());
  }
  while (walks.size() < 2) walks.insert(walks.begin(), {1, Shape(layouts.size())});

  std::vector<Layout> rows;
  for (size_t t = 0; t < layouts.size(); ++t) {
    Shape shape, strides;
    for (const Walk& walk : walks) shape.push_back(walk.extent), strides.push_back(walk.strides[t]);
    rows.push_back(Layout::strided(shape, strides, layouts[t].offset));
  }
  return rows;
}

}  // namespace halyard::graph::internal
