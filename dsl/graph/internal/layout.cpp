#include "dsl/graph/internal/layout.h"

#include <ranges>

#include "base/text.h"

namespace halyard::graph::internal {
namespace {

using Axis = Layout::Axis;

constexpr size_t kMostAxes = 16;
constexpr int64_t kMostElements = int64_t{1} << 40;

// On the inside.
void append(Axis& axis, const Layout::Mode& mode) {
  if (mode.extent == 1) return;
  if (axis.empty() || axis.back().stride != mode.stride * mode.extent) return axis.push_back(mode);
  axis.back() = {axis.back().extent * mode.extent, mode.stride};
}

// One mode of the storage, and the values of it that a view reaches.
struct Digit {
  Layout::Mode mode;
  int64_t weight, low, high;
};

// Shares a mode of the view among the digits, which are innermost first.
bool spread(Layout::Mode mode, std::vector<Digit>& digits, Axis& result) {
  if (mode.stride == 0 || mode.extent == 1) return append(result, mode), true;
  const auto is_within = [&](const Digit& d) {
    return std::abs(mode.stride) < d.weight * d.mode.extent;
  };
  const auto digit = std::ranges::find_if(digits, is_within);
  if (digit == digits.end() || mode.stride % digit->weight != 0) return false;
  const int64_t step = mode.stride / digit->weight;
  if ((mode.extent - 1) * std::abs(step) >= digit->mode.extent) {
    const int64_t round = digit->mode.extent / std::abs(step);
    if (digit->mode.extent % step != 0 || mode.extent % round != 0 ||
        !spread({mode.extent / round, mode.stride * round}, digits, result))
      return false;
    mode.extent = round;
  }
  (step < 0 ? digit->low : digit->high) += (mode.extent - 1) * step;
  append(result, {mode.extent, step * digit->mode.stride});
  return true;
}

}  // namespace

int64_t count_of(const Shape& shape) {
  if (shape.size() > kMostAxes)
    fail("a shape has {} axes, past the limit of {}", shape.size(), kMostAxes);
  int64_t count = 1;
  for (const int64_t extent : shape) {
    if (extent < 0) fail("the shape [{}] has a negative size", fmt::join(shape, ", "));
    if (__builtin_mul_overflow(count, std::max<int64_t>(extent, 1), &count) ||
        count > kMostElements)
      fail("the shape [{}] has more than 2^40 elements", fmt::join(shape, ", "));
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : count;
}

Layout Layout::dense(const Shape& shape) {
  Layout layout{std::vector<Axis>(shape.size())};
  int64_t stride = count_of(shape) > 0 ? 1 : 0;
  for (size_t i = shape.size(); i-- > 0; stride *= shape[i])
    append(layout.axes[i], {shape[i], stride});
  return layout;
}

Layout Layout::strided(const Shape& shape, const Shape& strides, int64_t offset) {
  if (count_of(shape) == 0) return dense(shape);
  Layout layout{std::vector<Axis>(shape.size()), offset};
  for (size_t i = 0; i < shape.size(); ++i) append(layout.axes[i], {shape[i], strides[i]});
  return layout;
}

Shape Layout::shape() const {
  Shape shape;
  for (const Axis& axis : axes) {
    shape.push_back(1);
    for (const Mode& mode : axis) shape.back() *= mode.extent;
  }
  return shape;
}

std::optional<Shape> Layout::strides() const {
  Shape strides;
  for (const Axis& axis : axes) {
    if (axis.size() > 1) return {};
    strides.push_back(axis.empty() ? 0 : axis[0].stride);
  }
  return strides;
}

Axis Layout::flattened() const {
  Axis all;
  for (const Mode& mode : axes | std::views::join) append(all, mode);
  return all;
}

std::optional<Layout> Layout::inverse() const {
  const Axis modes = flattened();
  std::vector<std::pair<int64_t, Mode>> by_stride;
  int64_t count = 1;
  for (const Mode& mode : modes | std::views::reverse) {
    by_stride.emplace_back(mode.stride, Mode{mode.extent, count});
    count *= mode.extent;
  }
  std::ranges::sort(by_stride, std::greater(), [](const auto& entry) { return entry.first; });
  Axis result;
  for (const auto& [stride, mode] : by_stride) {
    if (count == 0 || stride != count / mode.extent) return {};
    count = stride;
    append(result, mode);
  }
  return offset == 0 ? std::optional(Layout{{result}}) : std::nullopt;
}

void Layout::for_each_run(const std::function<void(int64_t, const Mode&)>& f) const {
  Axis modes = flattened();
  if (std::ranges::count(modes, 0, &Mode::extent) > 0) return;
  if (modes.empty()) modes.push_back({1, 0});
  const std::function<void(size_t, int64_t)> visit = [&](size_t m, int64_t at) {
    if (m + 1 == modes.size()) return f(at, modes[m]);
    for (int64_t i = 0; i < modes[m].extent; ++i) visit(m + 1, at + (i * modes[m].stride));
  };
  visit(0, offset);
}

std::optional<Layout> compose(const Layout& storage, const Layout& view) {
  if (count_of(view.shape()) == 0) return Layout::dense(view.shape());
  Layout result{{}, storage.offset};
  std::vector<Digit> digits;
  int64_t weight = 1;
  const Axis modes = storage.flattened();
  for (const Layout::Mode& mode : modes | std::views::reverse) {
    const int64_t start = view.offset / weight % mode.extent;
    digits.push_back({mode, weight, start, start});
    result.offset += start * mode.stride;
    weight *= mode.extent;
  }
  for (const Axis& axis : view.axes) {
    result.axes.emplace_back();
    for (const Layout::Mode& mode : axis) {
      if (!spread(mode, digits, result.axes.back())) return {};
    }
  }
  // A digit that carried into the next would break the stride.
  const auto carries = [](const Digit& d) { return d.low < 0 || d.high >= d.mode.extent; };
  return std::ranges::none_of(digits, carries) ? std::optional(result) : std::nullopt;
}

}  // namespace halyard::graph::internal
