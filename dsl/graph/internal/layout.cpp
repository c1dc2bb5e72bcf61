#include "dsl/graph/internal/layout.h"

#include <ranges>

#include "base/text.h"
#include "dsl/graph/internal/symbols.h"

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
  Dim weight, low, high;
};

// Shares a mode of the view among the digits, which are outermost first. The outermost cannot
// overflow, since the view lies inside the tensor.
bool spread(Layout::Mode mode, std::vector<Digit>& digits, Axis& result) {
  if (mode.stride == 0 || mode.extent == 1) return append(result, mode), true;
  const auto digit = std::ranges::find_if(
      digits, [&](const Digit& d) { return exact_quotient(mode.stride, d.weight).has_value(); });
  if (digit == digits.end()) return false;
  const Dim step = *exact_quotient(mode.stride, digit->weight);
  if (digit != digits.begin()) {
    const bool falls = step.lowest() < 0;
    if (falls && step.highest() > 0) return false;
    const auto round = exact_quotient(digit->mode.extent, falls ? -step : step);
    const auto rounds = round ? exact_quotient(mode.extent, *round) : std::nullopt;
    if (rounds && *rounds != 1) {
      if (!spread({*rounds, mode.stride * *round}, digits, result)) return false;
      mode.extent = *round;
    }
    (falls ? digit->low : digit->high) += (mode.extent - 1) * step;
  }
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

Dim product_of(const Dims& dims) {
  Shape numbers;
  Dim others = 1;
  for (const Dim& dim : dims) {
    numbers.push_back(dim.known().value_or(1));
    if (!dim.known()) others *= dim;
  }
  return count_of(numbers) * others;
}

Layout Layout::dense(const Dims& shape) {
  Layout layout{std::vector<Axis>(shape.size())};
  Dim stride = product_of(shape) != 0 ? 1 : 0;
  for (size_t i = shape.size(); i-- > 0; stride *= shape[i])
    append(layout.axes[i], {shape[i], stride});
  return layout;
}

Layout Layout::strided(const Dims& shape, const Dims& strides, const Dim& offset) {
  if (product_of(shape) == 0) return dense(shape);
  Layout layout{std::vector<Axis>(shape.size()), offset};
  for (size_t i = 0; i < shape.size(); ++i) append(layout.axes[i], {shape[i], strides[i]});
  return layout;
}

Layout Layout::simplified() const {
  Layout layout{std::vector<Axis>(axes.size()), offset + 0};
  for (size_t i = 0; i < axes.size(); ++i) {
    for (const Mode& mode : axes[i]) append(layout.axes[i], {mode.extent + 0, mode.stride + 0});
  }
  return product_of(layout.dims()) == 0 ? dense(layout.dims()) : layout;
}

bool Layout::is_fixed() const {
  return offset.known() && std::ranges::all_of(axes | std::views::join, [](const Mode& m) {
           return m.extent.known() && m.stride.known();
         });
}

Dims Layout::dims() const {
  Dims shape;
  for (const Axis& axis : axes) {
    shape.push_back(axis.empty() ? 1 : axis[0].extent);
    for (const Mode& mode : axis | std::views::drop(1)) shape.back() *= mode.extent;
  }
  return shape;
}

std::optional<Dims> Layout::strides() const {
  Dims strides;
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
  Axis modes = flattened(), inverted;
  Dims weights(modes.size(), 1);
  for (size_t i = modes.size(); i-- > 1;) weights[i - 1] = weights[i] * modes[i].extent;
  for (Dim count = 1; inverted.size() < modes.size();) {
    const auto next = std::ranges::find(modes, count, &Mode::stride);
    if (next == modes.end() || count == 0) return {};
    inverted.push_back({next->extent, weights[next - modes.begin()]});
    count *= next->extent;
  }
  Axis result;
  for (const Mode& mode : inverted | std::views::reverse) append(result, mode);
  return offset == 0 ? std::optional(Layout{{result}}) : std::nullopt;
}

void Layout::for_each_run(const std::function<void(int64_t, int64_t, int64_t)>& f) const {
  Shape extents, steps;
  for (const Mode& mode : flattened())
    extents.push_back(mode.extent.fixed()), steps.push_back(mode.stride.fixed());
  if (std::ranges::count(extents, 0) > 0) return;
  if (extents.empty()) return f(offset.fixed(), 1, 0);
  const std::function<void(size_t, int64_t)> visit = [&](size_t m, int64_t at) {
    if (m + 1 == extents.size()) return f(at, extents[m], steps[m]);
    for (int64_t i = 0; i < extents[m]; ++i) visit(m + 1, at + (i * steps[m]));
  };
  visit(0, offset.fixed());
}

std::optional<Layout> compose(const Layout& storage, const Layout& view) {
  if (product_of(view.dims()) == 0) return Layout::dense(view.dims());
  Axis modes = storage.flattened();
  // Whatever steps through one element has no length.
  if (modes.empty()) modes.push_back({1, 0});
  std::vector<Digit> digits(modes.size());
  Dim weight = 1;
  for (size_t i = modes.size(); i-- > 0; weight *= modes[i].extent)
    digits[i] = {modes[i], weight, 0, 0};
  Layout result{{}, storage.offset};
  for (Dim rest = view.offset; Digit& digit : digits) {
    std::tie(digit.low, rest) = quotient_and_rest(rest, digit.weight);
    if (rest != 0 && rest.highest() <= 0) digit.low += -1, rest += digit.weight;
    digit.high = digit.low;
    result.offset += digit.low * digit.mode.stride;
  }
  for (const Axis& axis : view.axes) {
    result.axes.emplace_back();
    for (const Layout::Mode& mode : axis) {
      if (!spread(mode, digits, result.axes.back())) return {};
    }
  }
  // A digit that carried into the next would break the stride.
  const auto stays = [](const Digit& d) {
    // The room that is left divides the extent, so it is 0 only if the tensor is empty.
    const Dim room = d.mode.extent - d.high;
    return proves_at_most(0, d.low) &&
           (proves_at_most(1, room) ||
            (proves_at_most(0, room) && room != 0 && exact_quotient(d.mode.extent, room)));
  };
  return std::ranges::all_of(digits | std::views::drop(1), stays) ? std::optional(result)
                                                                  : std::nullopt;
}

}  // namespace halyard::graph::internal
