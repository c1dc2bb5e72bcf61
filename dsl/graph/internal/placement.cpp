#include "dsl/graph/internal/placement.h"

#include <numeric>
#include <ranges>
#include <utility>

#include "dsl/graph/internal/symbols.h"

namespace halyard::graph::internal {
namespace {

// A row that is shorter costs more in finding it than a longer one does in scattering it.
constexpr int64_t kShortRow = 8;

struct Walk {
  Dim extent;
  Dims strides;  // one for each layout
};

// Cuts an axis wherever one of the layouts has it cut, from the inside out.
bool refine(const std::vector<Layout>& layouts, size_t axis, std::vector<Walk>& walks) {
  std::vector<Layout::Axis> rests;
  for (const Layout& layout : layouts) rests.push_back(layout.axes[axis]);
  const size_t first = walks.size();
  while (std::ranges::none_of(rests, &Layout::Axis::empty)) {
    const auto finest = std::ranges::find_if(rests, [&](const Layout::Axis& own) {
      return std::ranges::all_of(rests, [&](const Layout::Axis& other) {
        return exact_quotient(other.back().extent, own.back().extent).has_value();
      });
    });
    if (finest == rests.end()) return false;
    Walk walk{finest->back().extent, {}};
    for (Layout::Axis& rest : rests) {
      walk.strides.push_back(rest.back().stride);
      rest.back() = {*exact_quotient(rest.back().extent, walk.extent),
                     rest.back().stride * walk.extent};
      if (rest.back().extent == 1) rest.pop_back();
    }
    walks.insert(walks.begin() + static_cast<ptrdiff_t>(first), walk);
  }
  return std::ranges::all_of(rests, &Layout::Axis::empty);
}

bool continues(const Walk& outer, const Walk& inner) {
  return std::ranges::equal(outer.strides, inner.strides, {}, {},
                            [&](const Dim& s) { return s * inner.extent; });
}

}  // namespace

Layout dense_like(const Dims& shape, const Layout& model) {
  const std::optional<Dims> given = model.strides();
  if (!given || given->size() != shape.size()) return Layout::dense(shape);
  // An axis with no stride of its own stays outside the next.
  Shape keys(shape.size()), order(shape.size());
  for (size_t i = shape.size(); i-- > 0;)
    keys[i] = (*given)[i] != 0       ? std::abs(typical((*given)[i]))
              : i + 1 < shape.size() ? keys[i + 1]
                                     : 0;
  if (!shape.empty() && model.dims()[0] == 1) keys[0] = INT64_MAX;
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t i) { return keys[i]; });
  Dims strides(shape.size());
  Dim stride = 1;
  for (const int64_t i : order | std::views::reverse)
    strides[i] = std::exchange(stride, stride * shape[i]);
  return Layout::strided(shape, strides);
}

std::optional<std::vector<Layout>> as_rows(const std::vector<Layout>& layouts, bool keeps_last) {
  std::vector<Walk> pieces, walks, last;
  const size_t rank = layouts[0].axes.size();
  for (size_t axis = 0; axis < rank; ++axis) {
    if (!refine(layouts, axis, keeps_last && axis + 1 == rank ? last : pieces)) return {};
  }
  if (last.size() > 1) return {};
  std::ranges::stable_sort(pieces, std::greater(),
                           [](const Walk& w) { return std::abs(typical(w.strides.back())); });
  for (const Walk& piece : pieces) {
    if (!walks.empty() && continues(walks.back(), piece)) {
      walks.back() = {walks.back().extent * piece.extent, piece.strides};
    } else {
      walks.push_back(piece);
    }
  }
  const auto length = [](const Walk& walk) { return typical(walk.extent); };
  if (keeps_last) {
    walks.push_back(last.empty() ? Walk{1, Dims(layouts.size())} : last[0]);
  } else if (!walks.empty() && length(walks.back()) < kShortRow) {
    const auto longest = std::ranges::max_element(walks, {}, length);
    if (length(*longest) >= kShortRow) std::rotate(longest, longest + 1, walks.end());
  }
  while (walks.size() < 2) walks.insert(walks.begin(), {1, Dims(layouts.size())});

  std::vector<Layout> rows;
  for (size_t t = 0; t < layouts.size(); ++t) {
    Dims shape, strides;
    for (const Walk& walk : walks) shape.push_back(walk.extent), strides.push_back(walk.strides[t]);
    rows.push_back(Layout::strided(shape, strides, layouts[t].offset));
  }
  return rows;
}

}  // namespace halyard::graph::internal
